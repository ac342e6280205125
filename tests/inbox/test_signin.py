"""Who the cluster sees, with a real OIDC provider. The inbox's own account is an administrator."""

import itertools
import json
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import httpx
import pytest
import yaml

import kubeffect
from kubeffect.core.effects.keys import effect_name
from kubeffect.files import write_private
from kubeffect.inbox.config import SECRET_VARIABLE
from kubeffect.store.kubernetes.client import Client
from kubeffect.store.postgres import admin
from tests.support.oidc.cluster import SERVER_NAMES
from tests.support.oidc.people import PUBLIC_URL, Person, field_of, start_shared
from tests.support.oidc.provider import PUBLIC_CLIENT
from tests.support.operator import free_port
from tests.support.postgres import PASSWORD
from tests.support.rows import LedgerDatabase, RowSpace
from tests.support.space import Space
from tests.support.waiting import eventually

STAFF = [f"staff-{number}@shop.example" for number in range(100)]
IMPERSONATE = {"users": STAFF, "groups": ["support"]}
# What the other namespace records, and no request of a test holds.
PRIVATE = "card-4242-of-another-team"
HOUR = 3600
# A token that really ran out would have to be so short that a busy machine could outlast it.
MOVABLE_CLOCK = """
import pathlib, time
from kubeffect.inbox import sessions
from kubeffect.inbox.signin import oidc

ahead = pathlib.Path(__file__).with_name("ahead")
oidc.wall_time = sessions.wall_time = lambda: time.time() + float(ahead.read_text())
"""

_unused_names, _numbers = iter(STAFF), itertools.count()
both_ways = pytest.mark.parametrize("way", ["passing", "impersonating"])


def doubt(space, note="nothing special"):
    """Returns its key."""

    @space.ledger().protect("shop.refund", key="refund:{number}")
    def refund(number, note):
        raise TimeoutError

    with suppress(TimeoutError, kubeffect.AmbiguousEffect):
        refund(number := next(_numbers), note)
    key = f"refund:{number}"
    assert space.status(key)["state"] == "AMBIGUOUS"
    return key


def path_of(space, key):
    return f"/effects/{space.name}/{effect_name(key)}"


def queue_of(person, space):
    def when_read():
        page = person.get("/", params={"namespace": space.name})
        return "Reading the queue" not in page.text and page

    return eventually(when_read)


def give_up(person, path, stamp):
    return person.submit(path, do="resolve", stamp=stamp, outcome="unknown", reason="I looked.")


@pytest.fixture(scope="module")
def site(oidc_cluster, postgres, tmp_path_factory):
    """`ours` and `theirs` are on rows, which both inboxes can read. `plain` is in the cluster."""
    with ExitStack() as stack:
        database = stack.enter_context(closing(LedgerDatabase(postgres)))

        def space(kind, *more):
            made = kind(oidc_cluster, tmp_path_factory.mktemp("space"), *more)
            stack.enter_context(closing(made)).policy(record=["note"])
            return made

        ours, theirs, plain = space(RowSpace, database), space(RowSpace, database), space(Space)
        database.add_role(role := f"{database.name}_inbox")
        admin.grant(database.owner, role, "*", "inbox", {"viewer"})

        clock = tmp_path_factory.mktemp("clock")
        (clock / "sitecustomize.py").write_text(MOVABLE_CLOCK)
        (ahead := clock / "ahead").write_text("0")

        def inbox(**settings):
            variables = {"KUBEFFECT_DATABASE_URL": database.url(role), "PYTHONPATH": str(clock)}
            made = start_shared(oidc_cluster, ours.directory, "-A", variables=variables, **settings)
            return stack.enter_context(closing(made))

        inboxes = {"passing": inbox(), "impersonating": inbox(impersonate=IMPERSONATE)}
        ours.start_operator()
        yield SimpleNamespace(ours=ours, theirs=theirs, plain=plain, inboxes=inboxes, ahead=ahead)


class Office(ExitStack):
    def __init__(self, cluster, site):
        super().__init__()
        self.cluster, self.provider, self.requests = cluster, cluster.provider, cluster.audit()
        self.inboxes, self.people = dict(site.inboxes), []
        self._directory = site.ours.directory

    def start(self, **settings):
        """Another inbox, by the name that is returned."""
        made = start_shared(self.cluster, self._directory, "-A", **settings)
        self.inboxes["another"] = self.enter_context(closing(made))
        return "another"

    def visitor(self, way):
        self.people.append(person := self.enter_context(Person(self.inboxes[way], self.provider)))
        person.name = self.provider.account(next(_unused_names))
        return person

    def member(self, way, role=None, space=None, **account):
        """Signed in."""
        person = self.visitor(way)
        self.provider.account(person.name, **account)
        if role:
            person.unbind = self.cluster.bind(person.name, f"kubeffect-{role}", space.name)
        page = person.sign_in(person.name)
        assert page.status_code == 200, page.text
        return person

    def ran_as_the_inbox(self):
        """An impersonation that the cluster refuses is logged under the inbox's name."""
        return [
            each["requestURI"]
            for each in self.requests()
            if each["as"] in SERVER_NAMES and each["responseStatus"]["code"] != 403
        ]


@pytest.fixture
def office(oidc_cluster, site):
    """Whatever the test did, nothing ran as the inbox, and no secret was shown or logged."""
    with Office(oidc_cluster, site) as office:
        yield office
        assert not office.ran_as_the_inbox()
        logs = "".join(inbox.log() for inbox in office.inboxes.values())
        shown = logs + "".join(person.seen for person in office.people)
        assert not [each for each in (PASSWORD, *office.provider.secrets()) if each in shown]
        assert "Traceback" not in logs


@pytest.fixture
def set_clock(site):
    """Puts both inboxes so many seconds ahead."""
    yield lambda seconds: write_private(site.ahead, str(seconds))
    write_private(site.ahead, "0")


def test_control_the_audit_log_shows_what_runs_as_the_inbox(oidc_cluster, site, tmp_path):
    config = yaml.safe_load(oidc_cluster.server_kubeconfig.read_text())
    del config["users"][0]["user"]["client-certificate"], config["users"][0]["user"]["client-key"]
    (token_only := tmp_path / "kubeconfig").write_text(yaml.safe_dump(config))
    office, path = Office(oidc_cluster, site), site.plain.path("effects")

    for kubeconfig in (oidc_cluster.server_kubeconfig, token_only):
        Client.connect(kubeconfig).request("GET", path)

    eventually(lambda: office.ran_as_the_inbox() == [path, path])
    assert {each["as"] for each in office.requests()} >= set(SERVER_NAMES)


@both_ways
def test_a_decision_on_a_row_is_the_persons_own(office, site, way):
    resolver, key = office.member(way, "resolver", site.ours), doubt(site.ours)
    path = path_of(site.ours, key)
    eventually(lambda: key in queue_of(resolver, site.ours).text)

    checked = resolver.submit(path, do="check", stamp=field_of(resolver.get(path), "stamp"))
    page = give_up(resolver, path, field_of(checked, "stamp"))

    assert "Recorded: " in page.text
    assert site.ours.status(key)["history"][-1]["by"] == resolver.name
    writes = [each for each in office.requests() if each["verb"] in ("update", "patch")]
    assert {each["as"] for each in writes} == {resolver.name}
    assert sum("dryRun" not in each["requestURI"] for each in writes) >= 2


def test_each_tab_is_told_what_came_of_its_own_decision(office, site):
    resolver = office.member("passing", "resolver", site.ours)
    paths = [path_of(site.ours, doubt(site.ours)) for _ in range(2)]
    for path in paths:
        form = {name: field_of(resolver.get(path), name) for name in ("csrf", "stamp")}
        form |= {"do": "resolve", "outcome": "unknown", "reason": "I looked."}
        assert resolver.post(path, data=form).status_code == 303
    assert resolver.post(path, data=form | {"outcome": "failed"}).status_code == 409

    assert ["Recorded: " in resolver.get(path).text for path in paths * 2] == [
        True,
        True,
        False,
        False,
    ]


@both_ways
@pytest.mark.parametrize("store", ["ours", "plain"])
def test_a_viewer_decides_nothing_even_by_hand(office, site, way, store):
    space = getattr(site, store)
    viewer, key = office.member(way, "viewer", space), doubt(space)
    path, before = path_of(space, key), space.effect(key)
    resolver = office.member(way, "resolver", space)
    stamp = field_of(resolver.get(path), "stamp")
    box = rf'value="({space.name}/{effect_name(key)}/[^"]*)"'
    ticked = eventually(lambda: re.search(box, queue_of(resolver, space).text))[1]
    sheet = f"namespace,key,attempt,outcome,reason\n{space.name},{key},1,failed,guess\n"
    said = {"outcome": "failed", "reason": "guess", "worker_stopped": "on"}

    assert key in viewer.get(path).text
    replies = [
        *(
            viewer.submit(path, do=what, stamp=stamp, **said)
            for what in ("resolve", "approve", "deny", "check")
        ),
        *(
            viewer.submit("/selection", do=what, effect=ticked, **said)
            for what in ("preview", "check")
        ),
        viewer.submit("/bulk", {"file": ("doubts.csv", sheet)}),
    ]

    assert [reply.status_code for reply in replies] == [403] * 7
    assert all(f"{viewer.name} may not" in reply.text for reply in replies)
    assert space.effect(key) == before


@both_ways
def test_rights_in_one_namespace_open_no_row_of_another(office, site, way):
    theirs, key = site.theirs, doubt(site.theirs, PRIVATE)
    with theirs.ledger().run(run := f"nightly-{way}"):
        pass
    (run_name,) = (
        each["metadata"]["name"]
        for each in theirs.admin.items(theirs.path("effectruns"))
        if run in json.dumps(each)
    )
    insider = office.member(way, "resolver", theirs)
    outsider = office.member(way, "resolver", site.ours)
    box = rf'value="({theirs.name}/{effect_name(key)}/[^"]*)"'
    ticked = eventually(lambda: re.search(box, queue_of(insider, theirs).text))[1]
    own = f"{site.ours.name},{doubt(site.ours)},1,unknown,guess\n"
    sheet = f"namespace,key,attempt,outcome,reason\n{own}{theirs.name},{key},1,unknown,guess\n"
    pages = [
        f"/?namespace={theirs.name}",
        f"/doubts.csv?namespace={theirs.name}",
        f"/lookup?namespace={theirs.name}&key={key}",
        path_of(theirs, key),
    ]
    reports = [f"/runs/{theirs.name}/{run_name}{end}" for end in ("", "/report.json")]
    for path in pages:
        assert PRIVATE in insider.get(path, follow_redirects=True).text
    assert [insider.get(path).status_code for path in reports] == [200, 200]
    assert PRIVATE in insider.submit("/selection", do="download", effect=ticked).text

    queue_of(outsider, site.ours)
    refused = [
        *map(outsider.get, pages + reports),
        outsider.get(path_of(theirs, "no such key")),
        outsider.submit("/bulk", {"file": ("doubts.csv", sheet)}),
        give_up(
            outsider, path_of(theirs, key), field_of(insider.get(path_of(theirs, key)), "stamp")
        ),
        *(
            outsider.submit("/selection", do=what, effect=ticked, outcome="unknown", reason="guess")
            for what in ("preview", "download", "check")
        ),
    ]
    for path in ("/", f"/?q={key}", "/doubts.csv", f"/lookup?key={effect_name(key)}"):
        reply = outsider.get(path)
        assert reply.status_code == 200
        assert theirs.name not in reply.text

    assert [reply.status_code for reply in refused] == [403] * 12
    assert PRIVATE not in outsider.seen


def test_a_preview_is_its_authors_alone_and_only_while_they_have_the_role(office, site):
    author, colleague = (office.member("passing", "resolver", site.ours) for _ in range(2))
    key = doubt(site.ours)
    sheet = f"namespace,key,attempt,outcome,reason\n{site.ours.name},{key},1,unknown,looked\n"
    path = author.submit("/bulk", {"file": ("doubts.csv", sheet)}).url.path
    eventually(lambda: key in author.get(path).text)
    history = site.ours.status(key)["history"]

    author.unbind()

    for person, status in ((colleague, 404), (author, 403)):
        replies = person.get(path), person.get(f"{path}/results.csv"), person.submit(path)
        assert [reply.status_code for reply in replies] == [status] * 3
    assert site.ours.status(key)["history"] == history


@pytest.mark.parametrize(
    ("way", "claims", "cause"),
    [
        ("impersonating", {"email": None}, "has no email"),
        ("impersonating", {"email": ""}, "has no email"),
        ("impersonating", {"email": " "}, "has no email"),
        ("impersonating", {"email": [STAFF[0]]}, "has no email"),
        ("impersonating", {"email_verified": False}, "verified"),
        ("impersonating", {"email_verified": "false"}, "verified"),
        ("impersonating", {"email_verified": None}, "verified"),
        ("impersonating", {"email": "unlisted@shop.example"}, "is not among"),
        ("impersonating", {"email": STAFF[0].upper()}, "is not among"),
        ("impersonating", {"email": "system:kube-controller-manager"}, "is not among"),
        ("passing", {"email": None}, "does not accept"),
        ("passing", {"email": ""}, "no user name"),
        ("passing", {"email_verified": False}, "unverified"),
        ("passing", {"email": "system:kube-scheduler"}, "not a person's name"),
    ],
)
def test_a_token_that_names_no_known_person_gets_no_session(office, site, way, claims, cause):
    visitor = office.visitor(way)

    page = visitor.sign_in(office.provider.account(visitor.name, **claims))

    assert page.status_code == 403
    assert cause in visitor.seen
    assert not visitor.is_signed_in()


def test_only_listed_groups_are_impersonated(office, site):
    office.callback(office.cluster.bind("support", "kubeffect-viewer", site.plain.name, "Group"))
    office.cluster.bind("finance", "kubeffect-viewer", site.theirs.name, "Group")
    person = office.member("impersonating", groups=["finance", "support", "system:masters", 7])

    assert queue_of(person, site.plain).status_code == 200
    assert queue_of(person, site.theirs).status_code == 403
    theirs = [each for each in office.requests() if each["as"] == person.name]
    groups = {group for each in theirs for group in each["impersonatedUser"]["groups"]}
    assert groups == {"support", "system:authenticated"}


def test_a_cluster_that_distrusts_the_client_needs_impersonation(office):
    public = {"oidc": {"clientId": PUBLIC_CLIENT}, "variables": {SECRET_VARIABLE: ""}}
    visitor = office.visitor(office.start(**public))

    page = visitor.sign_in(visitor.name)

    assert page.status_code == 403
    assert "set up impersonation" in page.text
    assert not visitor.is_signed_in()

    naming = {"usernameClaim": "preferred_username", "usernamePrefix": "sso:"}
    way = office.start(**public, impersonate={"users": ["sso:clerk"], **naming})
    assert "sso:clerk" in office.member(way, preferred_username="clerk", email=None).seen


def test_an_inbox_that_may_not_impersonate_says_so(office, site):
    variables = {"KUBECONFIG": str(site.plain.kubeconfig("resolver"))}
    visitor = office.visitor(office.start(impersonate=IMPERSONATE, variables=variables))

    page = visitor.sign_in(visitor.name)

    assert page.status_code == 403
    assert "the verb `impersonate`" in page.text
    assert not visitor.is_signed_in()


@pytest.mark.parametrize(
    ("settings", "cause"),
    [({}, "accepts any token"), ({"impersonate": IMPERSONATE}, "ignored the impersonation")],
)
def test_nobody_gets_in_through_a_gateway_that_signs_in_for_them(office, tmp_path, settings, cause):
    class Gateway(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            reply = office.cluster.admin.send("POST", self.path, body)
            self.send_response(201)
            self.end_headers()
            self.wfile.write(reply)

    gateway = office.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Gateway))
    threading.Thread(target=gateway.serve_forever, args=[0.02], daemon=True).start()
    office.callback(gateway.shutdown)
    variables = reaching(office, tmp_path, f"http://127.0.0.1:{gateway.server_port}")
    visitor = office.visitor(office.start(variables=variables, **settings))

    page = visitor.sign_in(visitor.name)

    assert page.status_code == 403
    assert cause in page.text
    assert not visitor.is_signed_in()


def reaching(office, directory, server):
    config = yaml.safe_load(office.cluster.server_kubeconfig.read_text())
    config["clusters"][0]["cluster"]["server"] = server
    (file := directory / "kubeconfig").write_text(yaml.safe_dump(config))
    return {"KUBECONFIG": str(file)}


@pytest.mark.slow
def test_a_cluster_that_is_down_is_not_taken_for_a_refusal(office, tmp_path):
    variables = reaching(office, tmp_path, f"https://127.0.0.1:{free_port()}")
    visitor = office.visitor(office.start(variables=variables))

    page = visitor.sign_in(visitor.name)

    assert page.status_code == 503
    assert "The cluster is not available" in page.text


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "status", "cause"),
    [
        (lambda _: {"variables": {SECRET_VARIABLE: "another"}}, 400, "invalid_client"),
        (lambda issuer: {"oidc": {"issuer": f"{issuer}/"}}, 400, "mismatching_issuer"),
        (lambda _: {"oidc": {"caFile": None}}, 502, "CERTIFICATE_VERIFY_FAILED"),
    ],
)
def test_wrong_settings_show_their_cause(office, settings, status, cause):
    visitor = office.visitor(office.start(**settings(office.provider.issuer)))

    if (page := visitor.get("/auth/login")).is_redirect:
        page = visitor.sign_in(visitor.name)

    assert page.status_code == status
    assert cause in page.text


def test_a_callback_works_once_and_only_where_the_sign_in_began(office):
    person, other = office.visitor("passing"), office.visitor("passing")
    callback = httpx.URL(person.callback(person.name))
    began = httpx.Cookies(person.cookies)
    other.callback(other.name)

    assert other.get(callback).status_code == 400
    assert person.get(callback.copy_set_param("state", "another")).status_code == 400
    assert not (person.is_signed_in())
    assert not (other.is_signed_in())

    assert person.get(callback).status_code == 303

    other.cookies = began
    replayed = other.get(callback)
    assert replayed.status_code == 400
    assert "invalid_grant" in replayed.text
    assert not other.is_signed_in()


def test_a_refusal_by_the_provider_shows_its_code_and_no_other_text(office):
    visitor = office.visitor("passing")

    assert "access_denied" in visitor.sign_in("no such account").text
    page = visitor.get("/auth/callback?error=Ring+this+number&error_description=Ring+this+number")

    assert page.status_code == 400
    assert "Ring" not in page.text


@pytest.mark.parametrize(
    ("wanted", "reached"),
    [
        ("/lookup?key=a%20b", "/lookup?key=a%20b"),
        ("//elsewhere.example", "//elsewhere.example"),
        ("https://elsewhere.example", "/"),
        (".elsewhere.example", "/"),
        ("/" + "é" * 900, "/"),
    ],
    ids=range(5),
)
def test_a_sign_in_leads_back_to_this_inbox_only(office, wanted, reached):
    visitor = office.visitor("passing")

    reply = visitor.get(visitor.callback(visitor.name, wanted))

    assert reply.headers["location"] == PUBLIC_URL + reached


def test_only_its_own_host_is_answered_and_cookies_stay_there(office):
    person, inbox = office.member("passing"), office.inboxes["passing"]

    cookies = re.findall(r"b'set-cookie', b'([^']*)'", person.seen.lower())
    assert len(cookies) == 3
    assert all(each.startswith("__host-") for each in cookies)
    assert all(flag in each for each in cookies for flag in ("secure", "httponly", "samesite=lax"))
    for host, status in [
        ("Inbox.shop.example:443", 303),
        ("inbox.shop.example:8443", 421),
        ("inbox.shop.example.elsewhere.example", 421),
        ("127.0.0.1", 421),
    ]:
        reply = httpx.get(inbox.url, headers={"Host": host}, trust_env=False, timeout=60)
        assert reply.status_code == status


def test_signing_out_ends_the_session_and_not_only_the_cookie(office, site):
    person, key = office.member("impersonating", "resolver", site.plain), doubt(site.plain)
    path, cookies = path_of(site.plain, key), httpx.Cookies(person.cookies)
    form = {name: field_of(person.get(path), name) for name in ("csrf", "stamp")}
    assert person.post("/auth/logout", data={}).status_code == 403
    assert person.is_signed_in()

    assert "You have signed out" in person.submit("/auth/logout").text

    assert "prompt=login" in person.get("/auth/login?next=/").headers["location"]
    person.cookies = cookies
    late = person.post(
        path, data=form | {"do": "resolve", "outcome": "unknown", "reason": "Typed."}
    )
    assert late.status_code == 401
    assert "Typed." in late.text
    assert person.post("/bulk", files={"file": ("a.csv", "x" * 2**20)}).status_code == 401
    assert "resolution" not in site.plain.effect(key)["spec"]


def test_a_form_that_arrives_slowly_does_not_outlast_its_session(office, site):
    person, key = office.member("impersonating", "resolver", site.plain), doubt(site.plain)
    path = path_of(site.plain, key)
    form = {name: field_of(person.get(path), name) for name in ("csrf", "stamp")}
    body = f"{httpx.QueryParams(form)}&do=resolve&outcome=unknown&reason=Late".encode()

    def slowly():
        yield body[:10]
        person.submit("/auth/logout")
        yield body[10:]

    headers = {
        "Content-Length": str(len(body)),
        "Content-Type": "application/x-www-form-urlencoded",
    }
    assert person.post(path, content=slowly(), headers=headers).status_code == 401
    assert "resolution" not in site.plain.effect(key)["spec"]


def test_sessions_follow_what_the_provider_says_at_each_renewal(office, site, set_clock):
    provider, space, ways = office.provider, site.plain, ("passing", "impersonating")
    office.callback(office.cluster.bind("support", "kubeffect-viewer", space.name, "Group"))

    def members(**account):
        return [office.member(way, groups=["support"], seconds=HOUR, **account) for way in ways]

    removed, regrouped, renamed, unrenewed = members(), members(), members(), members(renews=False)
    staying = members()
    for person in removed:
        provider.remove(person.name)
    for person in regrouped:
        provider.account(person.name, seconds=3 * HOUR)
    for person in renamed:
        provider.account(person.name, seconds=3 * HOUR, groups=["support"], email=STAFF[-1])
    for person in staying:
        provider.account(person.name, seconds=3 * HOUR, groups=["support"])
    set_clock(HOUR)

    for person in staying:
        before = provider.renewals(person.name)
        # The provider revokes a refresh token that is used twice.
        with ThreadPoolExecutor(4) as pool:
            assert all(pool.map(Person.is_signed_in, [person] * 4))
        assert queue_of(person, space).status_code == 200
        assert provider.renewals(person.name) == before + 1
    assert not any(person.is_signed_in() for person in (*removed, *renamed, *unrenewed))
    assert [queue_of(person, space).status_code for person in regrouped] == [403, 401]


def test_a_session_ends_after_twelve_hours_however_long_its_token_lasts(office, set_clock):
    person = office.member("passing", seconds=24 * HOUR)

    set_clock(11.9 * HOUR)
    assert person.is_signed_in()
    set_clock(12 * HOUR)
    assert not person.is_signed_in()


def test_a_token_that_comes_expired_neither_starts_a_session_nor_renews_one(office, set_clock):
    member, visitor = office.member("passing", seconds=HOUR), office.visitor("passing")

    set_clock(HOUR + 1)
    page = visitor.sign_in(visitor.name)

    assert page.status_code == 403
    assert "check the clocks" in page.text
    assert not visitor.is_signed_in()
    assert not member.is_signed_in()
    assert office.provider.renewals(member.name) == 1


def test_while_the_provider_is_down_a_session_lasts_as_long_as_its_token(office, set_clock):
    visitor = office.visitor(office.start())
    lasting = office.member("passing", seconds=3 * HOUR)
    ending = office.member("impersonating", seconds=HOUR)

    with office.provider.down():
        page = visitor.get("/", follow_redirects=True)
        set_clock(HOUR)
        assert not ending.is_signed_in()
        assert lasting.is_signed_in()

    assert page.status_code == 502
    assert "provider is not available" in page.text
    assert "A token was not renewed" in office.inboxes["impersonating"].log()
    assert not ending.is_signed_in()
    assert visitor.sign_in(visitor.name).status_code == 200


@pytest.mark.parametrize(
    "leave",
    [
        pytest.param(lambda person: person.submit("/auth/logout"), id="signs out"),
        pytest.param(lambda person: person.unbind(), id="loses the role", marks=pytest.mark.slow),
    ],
)
def test_the_shared_queue_passes_on_when_its_opener_leaves(office, tmp_path, leave):
    space = Space(office.cluster, tmp_path)
    space.policy()
    opener, colleague = (office.member("impersonating", "viewer", space) for _ in range(2))

    def watchers():
        watches = (each for each in office.requests() if each["verb"] == "watch")
        return {each["as"] for each in watches if space.name in each["requestURI"]}

    queue_of(opener, space), queue_of(colleague, space)
    eventually(lambda: watchers() == {opener.name})

    leave(opener)

    assert queue_of(opener, space).status_code in (401, 403)
    eventually(lambda: queue_of(colleague, space).is_success and colleague.name in watchers())
    key = doubt(space)
    eventually(lambda: key in queue_of(colleague, space).text)
