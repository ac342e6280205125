"""What the checker asks of a key that went through a proxy, beside every other rule."""

import json
from collections import Counter
from collections.abc import Iterator

from chaos.case import WITNESSES, Case
from chaos.logs import Told
from kubeffect.api.effect import Source

# Nobody is denied, and no request is at fault.
_POSSIBLE_PROBLEMS = (
    *("already-done", "in-progress", "outcome-unknown", "not-sent", "no-reply", "timed-out"),
    *("no-ledger", "stopping"),
)


def sent_without_a_claim(case: Case) -> Iterator[str]:
    for sent in case.sends:
        if not sent.attempt:
            yield f"the provider got the request {sent.try_id}, and the relay saw no claim for it"


def sent_twice(case: Case) -> Iterator[str]:
    """Whether or not both were paid, which is luck."""
    for try_id, count in Counter(sent.try_id for sent in case.sends).items():
        if count > 1:
            yield f"the provider got the request {try_id} {count} times"


def idempotency_key_changed(case: Case) -> Iterator[str]:
    """A caller's key is its try's id. A database that has lost a row has lost its key too."""
    for sent in case.sends:
        if sent.attempt == 1 and sent.idempotency_key != sent.try_id:
            yield f"attempt 1 was sent with {sent.idempotency_key}, which is not its caller's"
    since = max((loss.resumed_at for loss in case.losses), default=0)
    if len(keys := {sent.idempotency_key for sent in case.sends if sent.at > since}) > 1:
        yield f"its attempts were sent with {sorted(keys)}"


def outcome_untrue(case: Case) -> Iterator[str]:
    for told in case.replies:
        paid = [act for act in case.acts if act.received_at < told.at]
        if told.outcome not in ("done", "did_not_run", "not_sure_if_saved"):
            yield f"a reply of {told.status} had the outcome {told.outcome!r}"
        elif told.outcome == "done" and len(paid) != 1:
            yield f"a caller was told `done`, after {len(paid)} payments"
        elif told.outcome == "did_not_run" and (told.is_success or _own_receipts(case, told)):
            yield f"the request {told.try_id} was told `did_not_run`, and it has a payment"


def wrong_reply(case: Case) -> Iterator[str]:
    for told in case.replies:
        if told.problem:
            # A seeded record names no caller, so nobody gets its result.
            is_withheld = told.is_success and not case.seeds
            if is_withheld or told.problem not in _POSSIBLE_PROBLEMS:
                yield f"a caller got {told.status} {told.problem}, for which nothing gave cause"
        elif told.is_replayed:
            if told.status != 200 or told.body not in _replayable(case):
                yield f"a repeat got {told.status} {told.body!r}, which is not this key's reply"
        elif not _is_passed_on(case, told):
            yield f"a caller got {told.status} {told.body!r}, which the provider did not tell it"


def _own_receipts(case: Case, told: Told) -> list[str]:
    return [act.receipt for act in case.acts if act.try_id == told.try_id]


def _as_the_provider_says(receipt: str) -> str:
    return json.dumps({"id": receipt})


def _replayable(case: Case) -> list[str]:
    """The provider's very reply, or the bare receipt if somebody other than a proxy gave that."""
    receipts = [act.receipt for act in case.acts]
    sources = {entry.source for row in case.rows for entry in row.status.history}
    bare = map(json.dumps, receipts) if sources & {*WITNESSES, Source.RESTORE} else ()
    return [*map(_as_the_provider_says, receipts), *bare]


def _is_passed_on(case: Case, told: Told) -> bool:
    if told.is_success and told.body not in map(_as_the_provider_says, _own_receipts(case, told)):
        return False
    return any((sent.try_id, sent.status) == (told.try_id, told.status) for sent in case.sends)


PROXY_RULES = (
    sent_without_a_claim,
    sent_twice,
    idempotency_key_changed,
    outcome_untrue,
    wrong_reply,
)
