"""The options that commands share: kubectl's for a cluster, a user and a namespace, and times."""

import functools
import ipaddress
import re
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import fields
from datetime import timedelta
from typing import Any

import click

from kubeffect.api.base import is_namespace
from kubeffect.api.times import parse_duration
from kubeffect.engine.context import NAMESPACE_VARIABLE, LedgerContext
from kubeffect.listening import Address
from kubeffect.store.target import Target

Command = Callable[..., None]
Decorator = Callable[[Command], Command]

_ADDRESS = re.compile(r"(?:\[(.+)\]:|([^:]+):)?([0-9]{1,5})")
_TARGET = "kubeffect.target"
_TARGET_FIELDS = [field.name for field in fields(Target)]


def stacked(*decorators: Decorator) -> Decorator:
    """Several as one, in the order in which they would be written above a function."""
    return lambda command: functools.reduce(lambda c, wrap: wrap(c), reversed(decorators), command)


def duration(text: str) -> timedelta:
    """As in a policy, and also with days and in any letter case. A bare number counts seconds."""
    text = f"{text}s" if text.isdecimal() else text.lower()
    try:
        if days := re.fullmatch(r"([0-9]{1,4})d(.*)", text):
            return timedelta(days=int(days[1])) + parse_duration(days[2] or "0s")
        return parse_duration(text)
    except ValueError:
        raise click.BadParameter("write it like 90s, 15m or 1h30m.") from None


def listen_address(text: str) -> Address:
    """A port alone is on loopback."""
    match = _ADDRESS.fullmatch(text)
    if match is None or int(match[3]) > 65535:
        raise click.BadParameter("write it like 8000, 127.0.0.1:8000 or [::1]:8000.")
    host = match[1] or match[2]
    try:
        ip = ipaddress.ip_address("127.0.0.1" if host in (None, "localhost") else host)
    except ValueError:
        raise click.BadParameter("it takes an IP address, such as 127.0.0.1:8000.") from None
    return Address(ip, int(match[3]))


def operator_timeout_option(default: str) -> Decorator:
    """`--timeout`, passed to the command in seconds."""
    return click.option(
        "--timeout",
        metavar="DURATION",
        default=default,
        show_default=True,
        type=lambda text: duration(text).total_seconds(),
        help="Stop waiting once the operator has given no answer for this long.",
    )


def table_option(columns: str) -> Decorator:
    """`-f`, passed to the command as `file`."""
    return click.option(
        "--filename",
        "-f",
        "file",
        metavar="FILE",
        type=click.File("rb"),
        required=True,
        help=f"CSV or JSON Lines, with {columns}. - is standard input.",
    )


def namespace_name(name: str) -> str:
    if not is_namespace(name):
        raise click.BadParameter(f"{name!r:.80} is not a namespace. See `kubectl get namespaces`.")
    return name


namespace_option = click.option(
    "--namespace",
    "-n",
    metavar="NAME",
    type=namespace_name,
    envvar=NAMESPACE_VARIABLE,
    show_envvar=True,
    help="The namespace. Default: the pod's or the context's.",
)


def target_of(params: Mapping[str, Any]) -> Target:
    return Target(**{name: params[name] for name in _TARGET_FIELDS if params.get(name)})


def current_target() -> Target:
    """The one that this command's flags chose."""
    context = click.get_current_context(silent=True)
    return (context and context.meta.get(_TARGET)) or Target()


def target_options(command: Command) -> Command:
    """`--kubeconfig` and `--context`, passed to the command as `target`."""

    @click.option("--kubeconfig", metavar="FILE", help="The kubeconfig to use.")
    @click.option("--context", metavar="NAME", help="The kubeconfig context to use.")
    @functools.wraps(command)
    def with_target(**options: Any) -> None:
        target = click.get_current_context().meta[_TARGET] = target_of(options)
        command(target=target, **{k: v for k, v in options.items() if k not in _TARGET_FIELDS})

    return with_target


def _one_line(name: str) -> str:
    if not (name and name.isprintable()):
        raise click.BadParameter("give a name, on one line.")
    return name


user_options = stacked(
    target_options,
    click.option(
        "--as", "as_user", metavar="USER", type=_one_line, help="The user to impersonate."
    ),
    click.option(
        "--as-group",
        "as_groups",
        metavar="GROUP",
        type=_one_line,
        multiple=True,
        help="A group to impersonate, with --as. Can be repeated.",
    ),
)


def ledger_options(
    role: str | None, *, allow_all: bool = False, routed: bool | None = None
) -> Decorator:
    """`user_options` and `-n`, passed to the command as `ledger`; perhaps `-A`, as `everywhere`.

    A missing permission ends the command with how to bind the ClusterRole `kubeffect-<role>`.
    With a role it is `routed` by default, which a command that makes claims must turn off.
    """

    def decorate(command: Command) -> Command:
        @namespace_option
        @functools.wraps(command)
        def with_ledger(target: Target, namespace: str | None, **options: Any) -> None:
            ledger = LedgerContext(
                target, namespace, routed=bool(role) if routed is None else routed
            )
            if everywhere := options.get("everywhere", False):
                ledger.chosen_namespace = None
            explained = ledger.explained(role=f"kubeffect-{role}", everywhere=everywhere)
            with explained if role else nullcontext():
                command(ledger=ledger, **options)

        all_option = click.option(
            "--all-namespaces", "-A", "everywhere", is_flag=True, help="Every namespace."
        )
        return user_options(all_option(with_ledger) if allow_all else with_ledger)

    return decorate
