"""What of a call's arguments counts, as `ignore=` and `arguments=` say."""

import inspect
import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Set
from dataclasses import dataclass, replace
from inspect import Parameter
from itertools import islice
from typing import Any

from kubeffect.api.base import Json
from kubeffect.client.options import invalid
from kubeffect.client.parameters import RECEIVERS, Parameters
from kubeffect.concurrency import reraise_if_from_signal
from kubeffect.core.effects import added_fields
from kubeffect.core.effects.arguments import (
    NO_PATHS,
    SCALARS,
    SMALL_BYTES,
    FieldNames,
    IsSecret,
    Unusable,
    Walk,
    canonical,
    plain,
    tree_of,
)
from kubeffect.core.effects.declarations import UNDECLARED, may_hold
from kubeffect.core.effects.full_values import Fields, FullWalk
from kubeffect.core.effects.identity import Identity, identify
from kubeffect.core.effects.keys import KeyTemplate
from kubeffect.core.effects.revealed import conceal
from kubeffect.errors import InvalidCall

log = logging.getLogger("kubeffect")

# Digested around what a function returns, which must never pass for an argument of an old record.
_SELECTED = "$selected"
_MAX_GUESSES = 32
_MAX_GUESSED_BYTES = 8 * 2**20

Named = Mapping[str, object]


@dataclass(frozen=True, repr=False)
class Copy:
    """The arguments that count, at one moment."""

    plain: Json
    full: Fields
    selected: Set[str]
    """Those that a function of `arguments=` gave."""
    size: int

    def equals(self, other: "Copy") -> bool:
        ours, theirs = [self.plain, self.full], [other.plain, other.full]
        return ours == theirs or canonical(ours) == canonical(theirs)  # No NaN equals another.


class Selection:
    def __init__(
        self,
        parameters: Parameters,
        ignore: Set[str],
        functions: Mapping[str, Callable[[Any], object]],
    ) -> None:
        self._parameters, self._ignore, self.functions = parameters, ignore, functions
        # With `**kwargs`, a name may hold a dot itself.
        self._ignored = (parameters.receiver - functions.keys()) | ignore
        self._paths = tree_of(
            path.removeprefix(f"{parameters.rest}.") if parameters.rest else path for path in ignore
        )
        self._ignored |= {name for name, inner in self._paths.items() if not inner}
        self._narrowed = {*functions, *(name for name, inner in self._paths.items() if inner)}
        # A bound method has no parameter for its object.
        unlisted = (functions.keys() & RECEIVERS) - parameters.declared.keys()
        receiver = getattr(parameters.function, "__self__", None)
        self._bound = (
            dict.fromkeys(unlisted, receiver) if inspect.ismethod(parameters.function) else {}
        )
        # A named function's default may be a client, but `lambda a=a:` is how a value is passed.
        self._defaults_are_data = getattr(parameters.function, "__name__", None) == "<lambda>"
        self._check()

    def _check(self) -> None:
        parameters = self._parameters
        parameters.require(self._paths.keys() - self._bound.keys(), "ignore=")
        parameters.require(self.functions.keys() - self._bound.keys(), "arguments=")
        if both := self.functions.keys() & self._ignored:
            raise invalid(f"ignore= and arguments= both name {min(both)!r}. Keep one of them.")
        if parameters.rest in self.functions:
            raise invalid(f"arguments= names **{parameters.rest}. Name each keyword instead.")
        for name in self._paths.keys() - self.functions.keys():
            if self._paths[name] and name in parameters.receiver:
                raise invalid(
                    f"ignore= has a path into {name!r}, and nothing of {name!r} counts. Say what "
                    f"does with {_example(name)}."
                )
            self._require_paths(name, parameters.declaration(name).annotation)

    def _require_paths(self, name: str, annotation: object) -> None:
        for path in sorted(self._ignore):
            head, *steps = path.split(".")
            if head == name and not may_hold(annotation, steps):
                raise invalid(
                    f"ignore= names {path!r}, and the type of {name!r} has nothing at that path. "
                    "Name its fields as Python does, not by an alias or a position."
                )

    def warn_of_receiver_in(self, key: KeyTemplate) -> None:
        for name in (key.arguments & self._parameters.receiver) - {*self._ignore, *self.functions}:
            log.warning(
                "The key %r reads %s, and nothing else of it counts, so an object with another "
                "amount would replay. Say what counts with %s, or that nothing does with "
                "ignore=[%r].",
                *(key.text, name, _example(name), name),
            )

    def copy(
        self,
        named: Named,
        in_key: Set[str] = frozenset(),
        *,
        without: FieldNames = frozenset(),
        as_passed: bool = False,
    ) -> Copy:
        """`as_passed` reads the arguments as a release with no paths and no functions did."""
        walk, full_walk = Walk(without=without), FullWalk(without=without)
        data, values, selected = {}, Fields(self._parameters.declared), set()
        for name, value in {**self._bound, **named}.items():
            if name in self._ignored:
                continue
            is_scalar = type(value) in SCALARS and value.__sizeof__() < SMALL_BYTES
            if is_scalar and name not in self._narrowed:
                data[name] = values[name] = value
                continue
            declaration = self._parameters.declaration(name)
            paths = NO_PATHS if as_passed else self._paths.get(name, NO_PATHS)
            is_selected = name in self.functions and value is not None and not as_passed
            if is_selected:
                value, declaration = self._select(name, value), UNDECLARED
                selected.add(name)
            elif paths and not declaration.counts_class(type(value)):
                self._require_paths(name, type(value))  # The annotation may be text.
            walk.takes_secrets = full_walk.takes_secrets = is_selected
            try:
                both = walk.visit(value, 0, paths), full_walk.visit(value, 0, paths, declaration)
            except Unusable as error:
                if isinstance(error.__cause__, Exception):
                    reraise_if_from_signal(error.__cause__)
                if value is not declaration.default or self._defaults_are_data:
                    raise _refusal(name, error, is_selected, name in in_key) from None
            else:
                data[name], values[name] = both[0], {_SELECTED: both[1]} if is_selected else both[1]
        return Copy(data, values, selected, walk.size)

    def _select(self, name: str, value: object) -> object:
        try:
            return self.functions[name](value)
        except Exception as error:
            reraise_if_from_signal(error)
            raise invalid(
                f"The function for {name!r} in arguments= raised {type(error).__name__}, so "
                "nothing ran. Correct the function, or the argument."
            ) from error

    def identify(
        self, named: Named, copy: Copy, earlier: Callable[[], Iterable[Identity]] = tuple
    ) -> Identity:
        given = {}
        for name, data in copy.plain.items():
            default = self._parameters.declaration(name).default
            if name in copy.selected:
                given[name] = {_SELECTED: data}
            elif named.get(name) is not default and not _equals(data, default):
                given[name] = data
        return identify(given, copy.full, earlier)

    def shown(self, named: Named, copy: Copy) -> Json:
        """For a policy's `record` and rules."""
        shown = dict(copy.plain)
        for name in copy.selected:
            shown[name] = conceal(shown[name], named.get(name, self._bound.get(name)))
        return shown

    def earlier(self, named: Named, copy: Copy) -> Iterator[Identity]:
        """The same call, before the function had these options, or its models their last fields."""
        if self._narrowed:
            yield from self._if_usable(named, as_passed=True)
        limit = min(_MAX_GUESSES, _MAX_GUESSED_BYTES // (copy.size or 1))
        for fields, class_counts in islice(added_fields.guesses(copy.full), limit):
            for identity in self._if_usable(named, without=fields):
                # The short digest cannot tell a model that has grown from another model.
                digest = "" if class_counts else identity.digest
                yield replace(identity, digest=digest, is_guess=True)

    def _if_usable(self, named: Named, **reading: Any) -> list[Identity]:
        try:
            return [self.identify(named, self.copy(named, **reading))]
        except Exception as error:
            reraise_if_from_signal(error)
            return []


def _equals(data: object, default: object) -> bool:
    try:
        return default is not Parameter.empty and canonical(data) == canonical(plain(default))
    except Unusable:
        return False


def _example(name: str) -> str:
    return f"arguments={{{name!r}: lambda value: {{'id': value.id, 'amount': value.amount}}}}"


def _refusal(name: str, error: Unusable, is_selected: bool, is_in_key: bool) -> InvalidCall:
    if is_selected:
        return invalid(
            f"What arguments= gives for {name!r} cannot be digested: {error}. Have its function "
            "return plain data, with all that changes what is sent."
        )
    path = ".".join((name, *(error.path or ())))
    if isinstance(error, IsSecret):
        ignore = "ignore= and its path" if error.path is None else f"ignore=[{path!r}]"
        return invalid(
            f"The argument {path!r} holds a secret. If another secret makes it another call, say "
            f"so with arguments={{{name!r}: lambda value: value}}: it is then digested, and never "
            f"recorded. If it is only a credential, leave it out with {ignore}."
        )
    advice = f"Say what of it counts, as in {_example(name)}."
    # What the key reads is the subject of the call, and no client.
    if error.path is not None and (error.path or not is_in_key):
        advice += (
            " Only what cannot change the call, such as a client, is safe to leave out with "
            f"ignore=[{path!r}]."
        )
    return invalid(f"The argument {path!r} cannot be digested: {error}. {advice}")
