"""Which record a tool call belongs to, however it spells its ids, times and defaults."""

from dataclasses import replace

from kubeffect.api.base import Json
from kubeffect.api.effect import Effect, State
from kubeffect.client.executor import Call, Executor
from kubeffect.core.effects import history
from kubeffect.core.effects.identity import Identity, identify, is_same_call
from kubeffect.core.effects.keys import KeyTemplate
from kubeffect.core.effects.resolutions import is_free
from kubeffect.core.policy import approvals
from kubeffect.errors import InvalidCall, LedgerUnavailable
from kubeffect.mcp import defaults
from kubeffect.mcp.normalization import may_need_normalizing, normalize
from kubeffect.mcp.records import Records
from kubeffect.mcp.schemas import Schema


async def prepare(
    executor: Executor, key: str, arguments: Json, listed: Json | None, records: Records
) -> Call:
    """`listed` is the server's description of the tool, if it gave one."""
    template = KeyTemplate(key)
    if listed is None:
        names = (name for t in (template, *executor.templates.values()) for name in t.arguments)
        if may_need_normalizing([arguments.get(name) for name in names]):
            raise InvalidCall(
                "The server has not listed this tool, so nobody knows how the id or the time in "
                "its key is spelled. Call again once the server lists it.",
                reason="ToolNotListed",
            )
        return executor.prepare(template, (), arguments)
    schema = Schema(listed.get("inputSchema"))
    forms = _Forms(executor, template, schema, arguments)
    call = as_sent = forms.call(normalized=False)
    if forms.has_spellings:
        call = forms.call(normalized=True)
    elif not forms.has_defaults:
        return call
    # An earlier release, or another way in, may have recorded it as it was spelled.
    try:
        earlier = await records.get_of_any_action(as_sent.intent.name)
    except LedgerUnavailable:
        if as_sent.intent.name != call.intent.name:
            raise
        return call  # The claim will find the ledger away, or at worst a mismatch.
    if earlier is None or (is_free(earlier) and not _binds_arguments(earlier)):
        return call
    if as_sent.intent.name != call.intent.name:
        if is_free(earlier) and await records.get_of_any_action(call.intent.name) is not None:
            return call
        call = as_sent
    owner = history.owner(earlier)
    identities = [call.intent.identity, as_sent.intent.identity]
    # Such a record does not say what the defaults were, and may spell them out or not.
    if owner.full_arguments is None or not owner.full_arguments.paths:
        identities += forms.undeclared_identities()
    known = next((each for each in identities if is_same_call(each, owner)), identities[0])
    return replace(call, intent=replace(call.intent, identity=known))


class _Forms:
    """The ways to write one call."""

    def __init__(
        self, executor: Executor, template: KeyTemplate, schema: Schema, arguments: Json
    ) -> None:
        self._executor = executor
        self._template = template
        self._schema = schema
        self._sent = arguments
        self._whole = defaults.filled(arguments, schema)
        self._bare = defaults.stripped(arguments, schema)
        self.has_defaults = self._whole != self._bare
        self.has_spellings = normalize(self._whole, schema) != self._whole

    def call(self, *, normalized: bool) -> Call:
        whole, sent = (
            normalize(each, self._schema) if normalized else each
            for each in (self._whole, self._sent)
        )
        call = self._executor.prepare(self._template, (), whole)
        values = defaults.declared(call.intent.arguments, self._schema)
        # Rules see the spelling that the server gets. A null would make `has(args.cc)` true.
        for_rules = self._counted(defaults.filled(self._sent, self._schema, nulls=False))
        identity = identify(self._counted(sent), values)
        return replace(call, intent=replace(call.intent, identity=identity, arguments=for_rules))

    def undeclared_identities(self) -> list[Identity]:
        forms = (self._sent, self._bare, self._whole)
        spellings = (each for form in forms for each in (normalize(form, self._schema), form))
        return [self._unkeyed(each).intent.identity for each in spellings]

    def _counted(self, arguments: Json) -> Json:
        """Without what is ignored."""
        return self._unkeyed(arguments).intent.arguments

    def _unkeyed(self, arguments: Json) -> Call:
        """The key may need a default that this form leaves out."""
        return self._executor.prepare(self._template.text, (), arguments)


def _binds_arguments(effect: Effect) -> bool:
    """Whether a free key still says something about certain arguments."""
    return (
        effect.status.state is State.PENDING_APPROVAL
        or approvals.was_ever_denied(effect)
        or any(entry.permanent for entry in effect.status.history)
    )
