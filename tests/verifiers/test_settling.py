"""Each example and each kind's pod, from a doubt to its end, through the operator."""

import base64
import hashlib
import json
import secrets
from contextlib import closing

import psycopg
import pytest
import yaml

import kubeffect
from kubeffect.integrations.psycopg import transaction
from tests.operator.shop import Shop
from tests.support.cut import Cut
from tests.support.s3 import READER, SECRET_KEY
from tests.support.waiting import eventually
from tests.verifiers.harness import TOKEN, json_reply, page, refund
from tests.verifiers.kinds import example, file_spec, kubernetes_spec, shell_path


def apply(space, *documents):
    space.kubectl("apply", "--validate=strict", "-f", "-", stdin=yaml.safe_dump_all(documents))


def secret(name, **data):
    return {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": data}


class Doubt:
    """A call that acts, is given its idempotency key to do so, and then loses its reply."""

    def __init__(self, space, action, act, **arguments):
        self._space, self.key, self.runs = space, secrets.token_hex(4), 0
        ledger = space.ledger()

        def execute(**_):
            self.runs += 1
            act(kubeffect.current().idempotency_key)
            raise ConnectionResetError

        self._call = lambda: ledger.call(action, execute, key=self.key, kwargs=arguments)
        with pytest.raises(ConnectionResetError):
            self._call()

    def settle(self):
        """The result that the next caller gets."""
        answer = self._space.reconcile(self.key)
        assert answer["verdict"] == "confirmed", answer
        result = self._call()
        assert self.runs == 1
        return result


def test_a_stripe_refund_is_found_on_the_second_page(served, serve):
    stripe, documents = serve(), example("stripe-refunds")
    http = documents["EffectVerifier"]["spec"]["http"]
    http["url"] = http["url"].replace("https://api.stripe.com", stripe.url)
    apply(served, secret("stripe", **{"read-key": TOKEN}), *documents.values())

    def listed(has_more, **refunds):
        shape = {"object": "refund", "amount": 500, "payment_intent": "pi_1", "status": "succeeded"}
        data = [{"id": name, "metadata": metadata, **shape} for name, metadata in refunds.items()]
        return page(*data, object="list", url="/v1/refunds", has_more=has_more)

    def act(key):
        stripe.replies += [listed(True, re_3={}, re_2=None), listed(False, re_1={"kubeffect": key})]

    doubt = Doubt(served, "stripe.refund", act, payment_intent="pi_1", amount=500)

    assert doubt.settle() == {"id": "re_1"}
    first = "/v1/refunds?payment_intent=pi_1&limit=100"
    assert stripe.targets == [first, f"{first}&starting_after=re_2"]
    assert {request.method for request in stripe.requests} == {"GET"}


def test_a_shipment_is_found_through_graphql(served, serve):
    api, documents = serve(), example("graphql-shipments")
    documents["EffectVerifier"]["spec"]["http"]["url"] = api.url
    apply(served, secret("shipping", **{"read-token": TOKEN}), *documents.values())

    def act(key):
        for reference, more in (("other", True), (key, False)):
            nodes = [{"id": "sh_1", "reference": reference, "carrier": "post"}]
            found = {"nodes": nodes, "pageInfo": {"hasNextPage": more, "endCursor": "c1"}}
            api.replies.append(json_reply({"data": {"shipments": found}}))

    assert Doubt(served, "shipping.book", act, order_id='o"1', carrier="post").settle() == "sh_1"
    sent = [json.loads(request.body)["variables"] for request in api.requests]
    assert sent == [{"order": 'o"1', "after": None}, {"order": 'o"1', "after": "c1"}]


def install_for_database(space, postgres, documents):
    dsn = secret("database", **{"read-dsn": postgres.dsn("reader")})
    apply(space, dsn, *documents.values())


def test_a_migration_is_found_in_its_table(served, postgres):
    install_for_database(served, postgres, example("postgres-migration"))
    postgres.execute("CREATE TABLE schema_migrations (version bigint PRIMARY KEY, checksum text)")

    def act(_):
        postgres.execute("CREATE TABLE orders (); INSERT INTO schema_migrations VALUES (7, 'ab')")

    assert Doubt(served, "db.migrate", act, version=7, checksum="ab").settle() == 7


def test_an_upload_is_found_by_its_checksum(served, s3):
    documents, bucket = example("s3-upload"), s3.bucket()
    documents["EffectVerifier"]["spec"]["s3"] |= {"endpoint": s3.url, "bucket": bucket}
    apply(served, secret("reports", id=READER, secret=SECRET_KEY), *documents.values())
    sha256 = base64.b64encode(hashlib.sha256(b"a,b\n").digest()).decode()

    def act(_):
        headers = {"x-amz-sdk-checksum-algorithm": "SHA256", "x-amz-checksum-sha256": sha256}
        s3.put(bucket, "monthly/2030-01.csv", b"a,b\n", headers | {"x-amz-meta-sha256": sha256})

    doubt = Doubt(served, "report.upload", act, month="2030-01", sha256=sha256)

    assert doubt.settle() == {"key": "monthly/2030-01.csv", "size": 4}


def test_a_verifier_in_shell_settles_a_refund(served, serve):
    api, documents = serve(), example("shell")
    pod = documents["EffectVerifier"]["spec"]["pod"]
    pod["env"][0]["value"] = api.url
    pod["env"].append({"name": "PATH", "value": shell_path()})
    pod["resources"] = {"limits": {"cpu": 1, "memory": "64Mi"}}
    apply(served, secret("pay", token=TOKEN), *documents.values())

    def act(key):
        api.replies.append(page(refund(key=key), next=None))

    doubt = Doubt(served, "pay.refund", act, payment_id="$(TOKEN)", amount=5000)

    assert doubt.settle() == {"id": "re_1"}
    assert api.targets == ["/refunds?payment=%24%28TOKEN%29"]


def install(space, name, spec):
    space.apply("EffectVerifier", name, spec)
    space.policy(name, actions=[name], record=["amount"], verification={"verifier": name})


def test_objects_are_read_under_the_account_that_the_verifier_names(served):
    install(served, "objects", kubernetes_spec(name="refund-{key}"))
    served.kubectl("create", "serviceaccount", "reader")
    doubt = Doubt(served, "objects", lambda _: None, amount=5000)
    key = served.effect(doubt.key)["spec"]["attempt"]["idempotencyKey"]
    data = [f"--from-literal={name}={value}" for name, value in refund(key=key).items()]
    served.kubectl("create", "configmap", f"refund-{doubt.key}", *data)
    assert "status 403" in served.reconcile(doubt.key)["message"]

    served.kubectl("create", "role", "read", "--verb=get", "--resource=configmaps")
    account = f"--serviceaccount={served.name}:reader"
    served.kubectl("create", "rolebinding", "read", "--role=read", account)

    assert doubt.settle() == {"id": "re_1"}


def test_a_file_is_read_from_a_claimed_volume(served, tmp_path):
    size, modes = {"storage": "1Mi"}, {"accessModes": ["ReadOnlyMany"]}
    specs = {
        "PersistentVolume": {"capacity": size, "hostPath": {"path": str(tmp_path)}},
        "PersistentVolumeClaim": {"resources": {"requests": size}, "volumeName": served.name},
    }
    named = {"apiVersion": "v1", "metadata": {"name": served.name}}
    apply(served, *({**named, "kind": kind, "spec": spec | modes} for kind, spec in specs.items()))
    install(served, "file", file_spec(volume={"persistentVolumeClaim": {"claimName": served.name}}))

    def act(key):
        (tmp_path / "refunds").write_text(json.dumps(refund(key=key)))

    assert Doubt(served, "file", act, amount=5000).settle() == {"id": "re_1"}


class Transfer:
    """Its first COMMIT is cut. Nobody asks for a check."""

    def __init__(self, space, postgres, cut):
        documents = example("postgres-commit")
        documents["EffectPolicy"]["spec"]["verification"]["schedule"] = ["1s"] * 8
        install_for_database(space, postgres, documents)
        self.key, self._postgres, self._table = secrets.token_hex(4), postgres, postgres.table("")
        self._ports = iter([cut.port, postgres.port])
        self._ledger = space.ledger()
        with pytest.raises(psycopg.OperationalError):
            self.call()

    def call(self):
        self._ledger.call("db.transfer", self._execute, key=self.key)

    def rows(self):
        return self._postgres.execute(f"SELECT count(*) FROM {self._table}")[0][0]

    def _execute(self):
        with transaction(self._postgres.dsn(port=next(self._ports))) as connection:
            connection.execute(f"INSERT INTO {self._table} DEFAULT VALUES")


def test_a_commit_that_landed_without_its_reply_is_not_run_again(served, postgres):
    with closing(Cut(postgres.port, reply=b"COMMIT")) as cut:
        transfer = Transfer(served, postgres, cut)

    eventually(lambda: served.status(transfer.key)["state"] == "COMMITTED")

    with pytest.raises(kubeffect.AlreadyCommitted):
        transfer.call()
    assert transfer.rows() == 1


def test_a_commit_that_never_arrived_is_run_again_once_the_server_has_aborted(served, postgres):
    with closing(Cut(postgres.port, request=b"COMMIT")) as cut:
        transfer = Transfer(served, postgres, cut)
        # The server is still waiting for that COMMIT, which might yet come.
        eventually(lambda: "pending=1" in str(served.status(transfer.key)["history"]))
        with pytest.raises(kubeffect.AmbiguousEffect):
            transfer.call()

    eventually(lambda: served.status(transfer.key)["state"] == "FAILED")

    assert transfer.rows() == 0
    transfer.call()
    assert transfer.rows() == 1


def test_a_refund_that_stripe_does_not_list_waits_for_a_person():
    assert "absenceIsFinalAfter" not in example("stripe-refunds")["EffectVerifier"]["spec"]


def test_a_verifier_with_no_complete_says_what_to_add_and_only_confirms(served, provider):
    shop = Shop(served, provider)
    shop.verifier(http={"complete": None}, absenceIsFinalAfter="1s")
    paid, unsent = shop.doubt(), shop.doubt(acted=False)

    def ready():
        verifier = served.admin.request("GET", served.path("effectverifiers", shop.name))
        conditions = verifier["status"].get("conditions", ())
        return [c["status"] for c in conditions if "Add complete" in c["message"]]

    assert eventually(ready) == ["True"]
    requests = {key: served.ask(key) for key in (paid, unsent)}
    assert [served.answer(*each)["reason"] for each in requests.items()] == ["Present", "Unknown"]
    shop.assert_refused(unsent)


@pytest.mark.parametrize("first_error", [TimeoutError(), kubeffect.NotExecuted("declined")])
def test_a_refusal_frees_only_the_attempt_that_it_names(served, provider, first_error):
    shop, attempts = Shop(served, provider), []
    shop.verifier(http={"finalityRef": "body.rejection.id", "finalityFor": "body.rejection.of"})
    key = shop.key()
    provider.hidden.add(key)

    def send_and_raise(error):
        def send():
            attempts.append(kubeffect.current().id)
            provider.send(key, amount=5)
            raise error

        with pytest.raises(type(error)):
            shop.call(key, send)

    send_and_raise(first_error)
    provider.rejections[key] = {"id": "no_1", "of": attempts[0]}
    if isinstance(first_error, TimeoutError):
        assert served.reconcile(key)["reason"] == "FinallyAbsent"
    send_and_raise(TimeoutError())

    assert served.reconcile(key)["verdict"] == "indeterminate"
    shop.assert_refused(key)
    assert provider.count(key) == 2

    provider.rejections[key] = {"id": "no_2", "of": attempts[1]}
    assert served.reconcile(key)["reason"] == "FinallyAbsent"


def shown_by_pods(space):
    return space.kubectl("get", "pods,jobs,effects", "-o", "json").stdout


def test_a_result_that_is_not_stored_never_leaves_a_built_in_verifier(served, provider):
    shop = Shop(served, provider)
    shop.verifier(http={"result": "'minted-' + record.id"})
    shop.policy(storeResult=False)
    key = shop.doubt()

    assert served.reconcile(key)["verdict"] == "confirmed"
    assert shop.jobs(key)
    assert "minted-re_1" not in shown_by_pods(served)


def test_a_pod_that_shows_a_result_against_the_policy_is_deleted(served, provider):
    shop = Shop(served, provider)
    answer = '{attemptId, observed: "present", result: ("minted-" + env.KUBEFFECT_STORE_RESULT)}'
    script = f"jq -c '{answer}' $KUBEFFECT_BINDING > $KUBEFFECT_OUTPUT"
    env = [{"name": "PATH", "value": shell_path()}]
    pod = {"image": "jq", "command": ["sh", "-c", script], "env": env}
    served.apply("EffectVerifier", shop.name, {"strength": "IndependentSystem", "pod": pod})
    shop.policy(storeResult=False)
    key = shop.doubt()

    assert served.reconcile(key)["verdict"] == "confirmed"
    eventually(lambda: not shop.jobs(key) and "minted-false" not in shown_by_pods(served))
