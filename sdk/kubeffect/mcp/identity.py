"""Which record a tool call belongs to, however it spells its ids, times and defaults."""

from dataclasses import replace
from functools import cached_property

from kubeffect.api.base import Json
from kubeffect.api.effect import Effect, State
from kubeffect.client.executor import Call, Executor
from kubeffect.core.effects.arguments import canonical
from kubeffect.core.effects.identity import Identity, identify
from kubeffect.core.effects.keys import KeyTemplate
from kubeffect.core.effects.resolutions import is_free
from kubeffect.core.policy import approvals
from kubeffect.engine.intent import Intent
from kubeffect.errors import InvalidCall, LedgerUnavailable
from kubeffect.mcp import defaults
from kubeffect.mcp.normalization import may_need_normalizing, normalize
from kubeffect.mcp.records import Records
from kubeffect.mcp.schemas import Schema


async def prepare(
    executor: Executor,
    key: str,
    arguments: Json,
    given: Json,
    listed: Json | None,
    records: Records,
) -> Call:
    """`arguments` go to the server, and `given` came from the client.

    `listed` is the server's description of the tool, if it gave one.
    """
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
    forms = _Forms(executor, template, Schema(listed.get("inputSchema")), arguments, given)
    call = forms.call(normalized=True)
    if not forms.has_spellings:
        return call
    # An earlier release, or another way in, may have recorded it under its key as it was spelled.
    as_sent = forms.call(normalized=False)
    if as_sent.intent.name == call.intent.name:
        return call
    try:
        return await _recorded_one(call, as_sent, records)
    except LedgerUnavailable:
        if not records.context.policies.observing(executor.action):
            raise
        return call


async def _recorded_one(call: Call, as_sent: Call, records: Records) -> Call:
    earlier = await records.get_of_any_action(as_sent.intent.name)
    if earlier is None or (is_free(earlier) and not _binds_arguments(earlier)):
        return call
    if not is_free(earlier) or await records.get_of_any_action(call.intent.name) is None:
        return as_sent
    return call


class _Forms:
    """The ways to write one call."""

    def __init__(
        self, executor: Executor, template: KeyTemplate, schema: Schema, sent: Json, given: Json
    ) -> None:
        self._executor = executor
        self._template = template
        self._schema = schema
        self._sent = sent
        self._given = given
        self._whole = defaults.filled(sent, schema)
        self._normalized = normalize(self._whole, schema)
        self.has_spellings = self._normalized != self._whole

    def call(self, *, normalized: bool) -> Call:
        whole = self._normalized if normalized else self._whole
        sent = normalize(self._sent, self._schema) if normalized else self._sent
        call = self._executor.prepare(self._template, (), whole)
        values = defaults.declared(call.intent.arguments, self._schema)
        identity = identify(self._intent(sent).arguments, values)
        identity = replace(identity, earlier=lambda: self._earlier)
        # Rules see the spelling that the server gets. A null would make `has(args.cc)` true.
        for_rules = self._intent(defaults.filled(self._sent, self._schema, nulls=False)).arguments
        return replace(call, intent=replace(call.intent, identity=identity, arguments=for_rules))

    @cached_property
    def _earlier(self) -> list[Identity]:
        """For a record that holds another spelling, or does not say what the defaults were."""
        forms = (self._sent, defaults.stripped(self._sent, self._schema), self._whole)
        spellings = (each for form in forms for each in (normalize(form, self._schema), form))
        distinct = {canonical(each): each for each in (*spellings, self._given)}.values()
        found = [self._intent(each).identity for each in distinct]
        return [replace(each, is_guess=True) for one in found for each in (one, *one.earlier())]

    def _intent(self, arguments: Json) -> Intent:
        """With no real key, which may need a default that this form leaves out."""
        return self._executor.prepare(self._template.text, (), arguments).intent


def _binds_arguments(effect: Effect) -> bool:
    """Whether a free key still says something about certain arguments."""
    return (
        effect.status.state is State.PENDING_APPROVAL
        or approvals.was_ever_denied(effect)
        or any(entry.permanent for entry in effect.status.history)
    )
