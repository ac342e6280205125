"""Each refusal says what is wrong and what to run next, and nothing is sent."""

import pickle

import pytest
import yaml

import kubeffect
from kubeffect import LedgerUnavailable, PolicyDenied
from kubeffect.core.effects.keys import effect_name
from tests.library.shop import raises
from tests.support.waiting import eventually


def refusal_of(shop, kind=LedgerUnavailable, **options):
    sent = shop.sent
    with pytest.raises(kind) as raised:
        shop.refund(**options)
    error = raised.value
    assert shop.sent == sent
    assert effect_name(shop.key) in str(error)
    assert error.command in str(error)
    copy = pickle.loads(pickle.dumps(error))
    assert (type(copy), str(copy), vars(copy)) == (kind, str(error), vars(error))
    return error


def test_a_refusal_by_the_record_is_never_safe_to_retry(shop):
    def meet_the_running_call():
        met.append(refusal_of(shop, kubeffect.EffectInProgress))
        raise TimeoutError

    met = []
    with pytest.raises(TimeoutError):
        shop.refund(after=meet_the_running_call)
    met.append(refusal_of(shop, kubeffect.AmbiguousEffect))
    met.append(refusal_of(shop, kubeffect.ArgumentsMismatch, amount=1))
    shop.resolve("COMMITTED")
    met.append(refusal_of(shop, kubeffect.AlreadyCommitted))

    outcomes = [error.agent_outcome for error in met]
    assert outcomes == ["not_sure_if_saved", "not_sure_if_saved", "needs_review", "done"]
    assert not any(error.safe_to_retry for error in met)


def test_policy_fails_closed_with_an_event_and_does_not_use_up_the_key(shop, space):
    shop.ledger = space.ledger()
    assert refusal_of(shop, PolicyDenied).reason == "NoPolicy"
    (event,) = eventually(lambda: space.events(shop.key, "PolicyDenied"))
    assert (event["type"], shop.action in event["message"]) == ("Warning", True)

    space.policy("one", actions=["shop.*"])
    space.policy("two", actions=["shop.*"])
    assert refusal_of(shop, PolicyDenied).reason == "PolicyTie"
    assert space.effect(shop.key) is None

    space.policy("two", actions=["mail.*"])
    first = shop.refund()
    space.policy("one", actions=["bank.*"])
    shop.ledger = space.ledger()
    assert (shop.refund(), shop.sent) == (first, 1)


def test_a_withdrawn_policy_stops_the_retry_of_a_warm_ledger(shop, space):
    space.policy()
    shop.ledger = space.ledger()

    def is_denied():
        with pytest.raises((kubeffect.NotExecuted, PolicyDenied)) as raised:
            shop.refund(before=raises(kubeffect.NotExecuted()))
        return raised.type is PolicyDenied

    assert not is_denied()
    space.admin.request("DELETE", space.path("effectpolicies", "default"))
    eventually(is_denied)


def test_policies_that_cannot_be_read_allow_nothing(shop):
    shop.proxy.before = lambda request: 403 if "effectpolicies" in request.path else None
    assert refusal_of(shop).safe_to_retry
    assert shop.space.effect(shop.key) is None


def test_missing_crds_point_to_the_install_command(shop):
    shop.proxy.before = lambda request: 404 if "/kubeffect.io/" in request.path else None
    assert refusal_of(shop).command.startswith("kubeffect install --kubeconfig ")
    for read in (lambda: shop.ledger.get(shop.key), shop.ledger.list):
        with pytest.raises(LedgerUnavailable, match="kubeffect install"):
            read()


def test_the_command_offered_for_a_missing_role_mends_it(shop):
    shop.ledger = shop.space.ledger("nobody")
    program, *arguments = refusal_of(shop).command.split()
    assert program == "kubectl"
    shop.space.kubectl(*arguments, "--kubeconfig", shop.space.kubeconfig(None))
    eventually(lambda: shop.space._may("nobody", "create"))
    shop.refund()
    assert shop.sent == 1


def test_a_missing_kubeconfig_is_named(shop, tmp_path):
    shop.ledger = kubeffect.Ledger(kubeconfig=tmp_path / "absent")
    error = refusal_of(shop)
    assert error.reason == "NoKubeconfig"
    assert str(tmp_path / "absent") in str(error)
    assert "kubeffect up" in str(error)


def test_a_token_that_is_no_longer_accepted_is_explained_and_not_quoted(shop, tmp_path):
    # The API server issues no token for under ten minutes, and answers any bad one with a 401.
    config = yaml.safe_load(shop.space.kubeconfig("executor").read_text())
    token = config["users"][0]["user"]["token"] = "from-yesterday"
    (tmp_path / "stale").write_text(yaml.safe_dump(config))
    shop.ledger = kubeffect.Ledger(kubeconfig=tmp_path / "stale")
    error = refusal_of(shop)
    assert (error.reason, "expired" in str(error)) == ("Unauthorized", True)
    assert token not in str(error)


def test_a_missing_namespace_is_not_mistaken_for_a_missing_policy(shop, caplog):
    shop.ledger = shop.space.ledger(None, namespace="never-made")
    refusal = refusal_of(shop)
    assert refusal.command.startswith("kubectl create namespace never-made --kube")
    assert "every key in it can run again" in str(refusal)
    assert "`kubeffect import` a backup before any worker runs" in str(refusal)
    assert "Could not emit" not in caplog.text


def test_a_doubt_suggests_a_reconcile_only_where_a_verifier_would_answer(space):
    def refund():
        raise TimeoutError

    def suggested():
        with pytest.raises(kubeffect.AmbiguousEffect) as raised:
            space.ledger().call("pay.refund", refund, key="a")
        return raised.value.command

    space.policy()
    with pytest.raises(TimeoutError):
        space.ledger().call("pay.refund", refund, key="a")
    assert suggested().startswith("kubeffect resolve a-")
    space.policy(verification={"verifier": "refunds"})
    assert "kubeffect.io/reconcile" in suggested()


def test_a_builtin_with_no_signature_is_an_invalid_call():
    with pytest.raises(kubeffect.InvalidCall, match="your own function"):
        kubeffect.Ledger().call("pay.refund", max, key="a", args=(1, 2))
