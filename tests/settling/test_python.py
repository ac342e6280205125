"""`Ledger.resolve`, `approve`, `deny` and `reconcile`, where a cluster differs from memory."""

import pytest

import kubeffect


def failure(kind, method, *args, **options):
    with pytest.raises(kind) as raised:
        method(*args, **options)
    assert raised.value.agent_outcome == "not_sure_if_saved"
    return raised.value


def test_a_worker_may_not_resolve_its_doubt_and_is_told_which_role_may(shop):
    key = shop.doubt()

    error = failure(
        kubeffect.LedgerUnavailable, shop.space.ledger().resolve, key, "FAILED", reason="a guess"
    )

    assert (error.reason, error.key) == ("Forbidden", key)
    assert "--clusterrole=kubeffect-resolver" in error.command
    shop.assert_refused(key)
    assert shop.provider.count(key) == 1


def test_only_another_person_with_the_role_approves_a_request(shop):
    shop.policy(rules=[{"decision": "RequireApproval"}])
    key, ledger = f"{shop.name}-request", shop.space.ledger
    with pytest.raises(kubeffect.ApprovalRequired):
        shop.call(key)

    own = failure(kubeffect.ChangeRefused, ledger("executor").approve, key)
    unbound = failure(kubeffect.LedgerUnavailable, ledger("resolver").deny, key)

    assert own.reason == "OwnRequest"
    assert "--clusterrole=kubeffect-approver" in unbound.command

    record = ledger("approver").approve(key, attempt=1, reason="the customer called")

    approval = record.resource["spec"]["approvals"][shop.space.user("approver")]
    assert (approval["reason"], shop.provider.count(key)) == ("the customer called", 0)
    shop.call(key)
    assert shop.provider.count(key) == 1


def test_a_check_that_the_operator_declines_is_an_error_with_its_cause(shop):
    shop.policy(verification={"minStrength": "PersistedState"})
    key = shop.doubt()

    error = failure(kubeffect.ChangeRefused, shop.space.ledger("resolver").reconcile, key)

    assert error.reason == "NoVerifier"
    shop.assert_refused(key)


def test_with_no_verifier_only_a_doubt_is_advised_to_be_resolved(shop):
    committed, request = shop.committed(), shop.key()
    shop.policy(
        rules=[{"decision": "RequireApproval"}], verification={"minStrength": "PersistedState"}
    )
    with pytest.raises(kubeffect.ApprovalRequired):
        shop.space.ledger().call(shop.name, lambda: None, key=request)
    reconcile = shop.space.ledger("resolver").reconcile

    said = [str(failure(kubeffect.ChangeRefused, reconcile, key)) for key in (request, committed)]

    assert "kubeffect approve" in said[0]
    assert "is COMMITTED" in said[1]
    assert "resolution" not in "".join(said)


def test_with_the_operator_down_nothing_counts_yet_and_asking_again_writes_nothing(unserved_shop):
    shop, key = unserved_shop, unserved_shop.doubt()
    ledger = shop.space.ledger("resolver")

    for ask in (
        lambda: ledger.reconcile(key, timeout=0),
        lambda: ledger.resolve(key, "FAILED", reason="not in the log", timeout=0),
    ):
        error = failure(kubeffect.OperatorTimeout, ask)
        written = shop.space.effect(key)
        failure(kubeffect.OperatorTimeout, ask)

        assert "kubeffect doctor" in error.command
        assert shop.space.effect(key) == written

    shop.assert_refused(key)
    assert shop.provider.count(key) == 1
