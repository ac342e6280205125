"""What must hold in a `World`, judged by what its provider did and not by asking `core`."""


class Broken(AssertionError):
    pass


def require(holds, promise):
    if not holds:
        raise Broken(promise)


def holds_lease(world, attempt):
    effect = world.effect
    return (
        effect.spec.attempt.id == attempt.id
        and effect.status.state == "EXECUTING"
        and world.now < effect.status.lease_expires_at
    )


def has_reported(effect):
    latest = effect.spec.attempt.number
    return any(e.source == "Executor" and e.attempt == latest for e in effect.status.history)


def hold_now(world):
    """After every step."""
    if world.effect is None:
        return require(not world.acts, "no record, no call")
    state, latest = world.effect.status.state, world.effect.spec.attempt.number
    require(state != "COMMITTED" or world.acts, "what is COMMITTED acted")
    # The one exception: a person called it FAILED, and its silent worker then sent.
    acts = [a for a in world.acts if not (a.is_late and a.attempt_id in world.failed_by_a_person)]
    require(len(acts) <= 1, "no key acts twice")
    for act in acts:
        require(act.attempt == latest and state != "FAILED", "what is FAILED did not act")
    return None


def hold_across(world, role, before, after):
    """At every write that lands."""
    if before is None:
        return
    old = before.status
    if after is None:
        is_at_rest = old.state in ("COMMITTED", "FAILED") and old.attention is None
        require(is_at_rest and not world.may_yet_send, "retention deletes nothing that may act")
        return
    new, added = after.status, after.status.history[len(old.history) :]
    require(new.history[: len(old.history)] == old.history, "history is never rewritten")
    if after.spec.attempt != before.spec.attempt:
        at_rest = (("FAILED", None), ("PENDING_APPROVAL", "AwaitingApproval"))
        require((old.state, old.attention) in at_rest, "no blind retry")
    if new.state != old.state:
        require(role not in ("timer", "person"), "nothing sweeps")
        require(old.state != "COMMITTED", "COMMITTED is final")
        if role != "holder":
            require(not holds_lease(world, before.spec.attempt), "a live lease is left alone")
        if old.state == "AMBIGUOUS":
            require(added and added[-1].source in ("Verifier", "Resolution"), "two ways out")
        if new.state == "FAILED" and added and added[-1].source == "Verifier":
            require(before.spec.resolution is None, "no absence overtakes a person's word")
    _mind_silent_workers(world, role, before, after)
    if old.attention == "Conflict" != new.attention:
        require(added and added[-1].source == "Resolution", "only a person clears a Conflict")
    for entry in added:
        is_expected = entry.attempt == after.spec.attempt.number and new.state == "COMMITTED"
        if entry.reason == "Returned" and not is_expected:
            require(new.attention == "Conflict", "a late success is a Conflict")
    if new.state == "AMBIGUOUS" and old.state != "AMBIGUOUS" and new.attention is None:
        was_looked_at = any(e.reason == "CannotTell" for e in new.history)
        require(was_looked_at or world.grant.policy.spec.on_doubt, "each doubt is reported")


def _mind_silent_workers(world, role, before, after):
    if gone := after.status.worker_gone:
        require(gone.attempt_id not in world.may_yet_send, "who is gone cannot send")
    is_settled = after.status.state == "COMMITTED"  # By evidence that was kept.
    if role == "caller" and after.spec.attempt == before.spec.attempt and not is_settled:
        is_alive = before.spec.attempt.id in world.may_yet_send
        require(not is_alive, "a caller leaves a silent worker's record alone")


def start_once_and_on_record(world, attempt):
    require(world.effect and world.effect.spec.attempt.id == attempt.id, "no record, no call")
    require(attempt.number not in world.started, "one at a time")


def know_the_own_record(world, claimed, effect, is_taken_for_another):
    then, now = (world.deletions_before[e.spec.attempt.id] for e in (claimed, effect))
    require(is_taken_for_another == (then != now), "a holder knows its own record")


def replay_only_what_acted(effect, refusal):
    require(refusal or effect.status.state == "COMMITTED", "only what is COMMITTED replays")


def keep_the_report(attempt, reason, effect):
    """Routine failures may go unlisted, and a record that has reported may have been deleted."""
    if effect is not None and reason != "NotExecuted":
        told = [e.reason for e in effect.status.history if e.attempt == attempt.number]
        require(reason in told, "no report is lost")


def is_in_doubt(effect, now):
    status = effect.status
    has_lapsed = status.state == "EXECUTING" and status.lease_expires_at <= now
    return has_lapsed or status.state == "AMBIGUOUS"
