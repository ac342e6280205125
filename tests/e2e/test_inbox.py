"""The inbox from the image and the chart. The node has no Ingress, so a pod asks it by address."""

import json
import re
from functools import partial

import pytest

from tests.support.waiting import eventually

URL, CLIENT, SECRET = "https://inbox.example.com", "inbox", "the-client-secret"
RESOLVER, KEY = "resolver@example.com", "refund:1"


@pytest.fixture
def visit(release, site):
    """Asks the inbox, with one jar of cookies."""
    site.serve("staff", "python3", "staff.py", URL, CLIENT, SECRET)
    provider = site.post("staff")
    secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": site.name}}
    secret["stringData"] = {"clientSecret": SECRET, "ca.crt": provider["certificate"]}
    secrets = dict.fromkeys(("clientSecret", "caSecret"), secret["metadata"])
    inbox = {
        "enabled": True,
        "url": URL,
        "oidc": {"issuer": provider["issuer"], "clientId": CLIENT, **secrets},
        "impersonate": {"enabled": True, "users": [RESOLVER], "groups": ["support"]},
        "namespaces": [site.name],
    }
    release.kubectl("create", "--filename=-", stdin=json.dumps(secret))
    try:
        release.install(flags=[f"--set-json=inbox={json.dumps(inbox)}"])
        release.kubectl("rollout", "status", "deployment/kubeffect-inbox", "--timeout=180s")
        own = "--selector=kubernetes.io/service-name=kubeffect-inbox"
        address = "--output=jsonpath={.items[*].endpoints[*].addresses[*]}"
        pod = eventually(lambda: release.kubectl("get", "endpointslices", own, address))
        yield partial(site.post, "staff", address=pod)
    finally:
        release.install()
        release.kubectl("delete", "secret", site.name)


def lose_reply():
    raise TimeoutError


def test_only_a_listed_person_gets_in_and_their_upload_is_recorded_under_their_name(site, visit):
    site.policy()
    site.kubectl(
        "create", "rolebinding", "a", "--clusterrole=kubeffect-resolver", "--group=support"
    )
    with pytest.raises(TimeoutError):
        site.ledger().call("payments.refund", lose_reply, key=KEY)

    assert visit(path="/", follow=False)["status"] == 303
    refused = visit(path="/bulk", form={"reason": "none"})
    assert refused["status"] == 401
    static = re.findall(r'"(/static/[^"]+)"', refused["text"])
    assert {visit(path=path)["status"] for path in static} == {200}

    claims = {"email_verified": True, "groups": ["support", "system:masters"]}
    assert visit(sign_in=claims | {"email": "unlisted@example.com"})["status"] == 403
    assert visit(sign_in=claims | {"email": RESOLVER})["status"] == 200
    eventually(lambda: KEY in visit(path="/")["text"])

    csrf = re.search(r'name="csrf"[^>]* value="([^"]+)"', visit(path="/bulk")["text"])[1]
    file = f"key,attempt,outcome,reason,result\n{KEY},1,committed,it arrived,re_1\n"
    # Past 1 MiB, an upload is held in a temporary file.
    file += f"refund:2,1,,{'x' * 1000},\n" * 1100
    preview = visit(path="/bulk", form={"csrf": csrf}, file=file)["path"]
    eventually(lambda: KEY in visit(path=preview)["text"])
    visit(path=preview, form={"csrf": csrf})

    eventually(lambda: site.status(KEY)["state"] == "COMMITTED")
    assert site.status(KEY)["history"][-1]["by"] == RESOLVER
