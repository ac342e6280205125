import gzip
import json

import pytest

from kubeffect_verifiers.documents import MAX_BYTES
from tests.verifiers.harness import PRIVATE, Reply, http_spec, json_reply, page, refund, run_here

EMPTY = b'{"data": []}'
GZIP = {"Content-Encoding": "gzip"}
GRAPHQL = {
    "requestBody": "{'query': 'query', 'variables': {'id': args.payment_id, 'after': cursor}}",
    "records": "body.data.nodes",
    "cursor": "body.data.hasNextPage ? body.data.endCursor : null",
}


def assert_unknown(answer, why):
    assert answer["observed"] == "unknown"
    assert why in answer["evidence"]


def test_placeholders_come_from_arguments_facts_and_the_attempt(serve):
    provider = serve(page())
    run_here(http_spec(provider.url + "/{region}/{order.id}?k={key}&i={idempotencyKey}"))
    assert provider.targets == ["/eu/7?k=refund%3Areq_1&i=idem-1"]


@pytest.mark.parametrize(
    ("path", "fields", "why"),
    [
        ("/{customer}", {}, "{customer} has no value"),
        ("/", {"match": "record.amount =="}, "match does not compile"),
        ("/", {"next": "record.id"}, "next does not compile"),
        ("/", {"requestBody": "null"}, "requestBody must give an object"),
    ],
)
def test_a_verifier_that_cannot_work_sends_nothing(serve, path, fields, why):
    provider = serve()
    assert_unknown(run_here(http_spec(provider.url + path, **fields)), why)
    assert provider.requests == []


@pytest.mark.parametrize(
    ("token", "why"), [("", "Secret pay is missing"), (f"{PRIVATE}\r\nX: y", "not one line")]
)
def test_an_unusable_secret_is_named_and_nothing_is_sent(serve, set_secrets, token, why):
    provider = serve()
    set_secrets(token=token)
    assert_unknown(run_here(http_spec(provider.url)), why)
    assert provider.requests == []


def test_a_header_replaces_the_default_of_that_name(serve):
    provider = serve(page())
    run_here(http_spec(provider.url, headers=[{"name": "accept", "value": "text/json"}]))
    assert provider.requests[0].headers.get_all("Accept") == ["text/json"]


def test_a_cursor_travels_in_its_query_parameter(serve):
    provider = serve(page(refund(id="a&b", key=""), has_more=True), page(refund(), has_more=False))
    cursor = "body.has_more ? body.data[size(body.data) - 1].id : null"
    spec = http_spec(provider.url + "/r?k={key}", cursor=cursor, cursorParameter="after")

    assert run_here(spec)["observed"] == "present"
    assert provider.targets == ["/r?k=refund%3Areq_1", "/r?k=refund%3Areq_1&after=a%26b"]


def test_a_cursor_travels_in_a_posted_body(serve):
    provider = serve(
        json_reply({"data": {"nodes": [], "hasNextPage": True, "endCursor": "c1"}}),
        json_reply({"data": {"nodes": [refund()], "hasNextPage": False}}),
    )

    assert run_here(http_spec(provider.url, **GRAPHQL))["observed"] == "present"
    assert [(sent.method, json.loads(sent.body)["variables"]) for sent in provider.requests] == [
        ("POST", {"id": "txn_1", "after": None}),
        ("POST", {"id": "txn_1", "after": "c1"}),
    ]


def test_graphql_errors_are_not_absence(serve):
    reply = {"data": {"nodes": [], "hasNextPage": False}, "errors": [{"message": PRIVATE}]}
    assert_unknown(run_here(http_spec(serve(json_reply(reply)).url, **GRAPHQL)), "sets errors")


@pytest.mark.parametrize(
    "link",
    [
        '</2;a,b>; rel="next"',
        "</2;a,b>;REL=Next",
        '</0>; rel="prev"; title="<next>", </2;a,b>; title="a=b"; rel="last next"',
    ],
)
def test_a_link_header_is_followed(serve, link):
    provider = serve(json_reply({"data": []}, Link=link), page(refund()))
    assert run_here(http_spec(provider.url))["observed"] == "present"
    assert provider.targets == ["/", "/2;a,b"]


@pytest.mark.parametrize(
    ("replies", "why"),
    [
        ([page(refund(), next="/2"), page(next="/3")], "more pages than maxPages"),
        ([page(next="/2"), page(next="/2")], "already read"),
        ([page(next=None, has_more=True)], "sets has_more"),
        ([page(next=False)], "next must give a string or null"),
        ([page(next="/2"), json_reply({}, 404)], "status 404"),
    ],
)
def test_a_page_that_was_not_read_is_unknown(serve, replies, why):
    provider = serve(*replies)
    spec = http_spec(provider.url + "/", next="body.next", maxPages=2, absentStatuses=[404])
    assert_unknown(run_here(spec), why)
    assert len(provider.requests) == len(replies)


@pytest.mark.parametrize(
    ("more", "field"),
    [
        ({"next_url": f"/{PRIVATE}"}, "next_url"),
        ({"nextPageToken": PRIVATE}, "nextPageToken"),
        ({"@odata.nextLink": "/2"}, "@odata.nextLink"),
        ({"links": {"self": "/", "next": "/2"}}, "next"),
        ({"orders": {"pageInfo": {"hasNextPage": True}}}, "hasNextPage"),
    ],
)
def test_paging_that_the_verifier_forgot_is_not_absence(serve, more, field):
    url = serve(page(**more), page(**more)).url
    assert_unknown(run_here(http_spec(url)), f"sets {field}, so it has more pages")
    assert_unknown(run_here(http_spec(url, next="null")), f"sets {field}, and neither next")


def test_a_last_page_needs_no_paging(serve):
    last = page(refund(next="shipping"), links={"next": None}, next_action="none", next_cursor="")
    assert run_here(http_spec(serve(last).url))["observed"] == "present"


@pytest.mark.parametrize(
    "leave_for",
    [
        lambda url: page(next=url),
        lambda url: page(next=url.removeprefix("http:")),
        lambda url: json_reply({"data": [], "next": None}, Link=f"<{url}>; rel=next"),
        lambda url: json_reply({"data": [], "next": None}, 307, Location=url),
    ],
    ids=["next", "next without a scheme", "link", "redirect"],
)
def test_credentials_never_reach_another_origin(serve, leave_for):
    elsewhere = serve(page(next=None))
    answer = run_here(http_spec(serve(leave_for(elsewhere.url)).url, next="body.next"))
    assert answer["observed"] == "unknown"
    assert elsewhere.requests == []


@pytest.mark.parametrize("status", [206, 304, 400, 403, 404, 500, 503])
def test_a_status_that_is_not_listed_is_unknown(serve, status):
    spec = http_spec(serve(Reply(EMPTY, status)).url, absentStatuses=[410])
    assert_unknown(run_here(spec), f"status {status}")


@pytest.mark.parametrize(
    ("content", "observed"), [(b"", "absent"), (b"{}", "absent"), (b"<h1>No route", "unknown")]
)
def test_a_listed_status_is_absence_unless_it_comes_with_a_foreign_page(serve, content, observed):
    spec = http_spec(serve(Reply(content, 404)).url, absentStatuses=[404])
    assert run_here(spec)["observed"] == observed


def test_the_body_of_a_listed_status_can_make_absence_final(serve):
    provider = serve(json_reply({"rejection": "rej_1"}, 410))
    spec = http_spec(provider.url, absentStatuses=[410], finalityRef="body.rejection")
    assert run_here(spec)["finalityRef"] == "rej_1"


def test_a_compressed_reply_is_read(serve):
    provider = serve(Reply(gzip.compress(page(refund()).content), headers=GZIP))
    assert run_here(http_spec(provider.url))["observed"] == "present"


UNREADABLE = {
    "empty": (Reply(b""), "not valid JSON"),
    "html": (Reply(f"<p>{PRIVATE}".encode()), "not valid JSON"),
    "cut with no length": (Reply([EMPTY[:-1]]), "not valid JSON"),
    "NaN": (Reply(b'{"data": [], "n": NaN}'), "not valid JSON"),
    "repeated key": (Reply(b'{"data": [1], "data": []}'), "same key twice"),
    "deep": (Reply(b'{"data": [], "x": ' + b"[" * 64 + b"]" * 64 + b"}"), "nested"),
    "bottomless": (Reply(b"[" * 200_000), "nested"),
    "cut gzip": (Reply(gzip.compress(EMPTY)[:-4], headers=GZIP), "whole gzip"),
    "false gzip": (Reply(EMPTY, headers=GZIP), "not valid gzip"),
    "inflating": (Reply(gzip.compress(EMPTY + b" " * MAX_BYTES), headers=GZIP), "larger than"),
    "other encoding": (Reply(EMPTY, headers={"Content-Encoding": "br"}), "encoding"),
    "no list": (json_reply({"data": None}), "records must give a list"),
    "partial search": (page(timed_out=True), "sets timed_out"),
}


@pytest.mark.parametrize(("reply", "why"), UNREADABLE.values(), ids=UNREADABLE)
def test_a_reply_that_cannot_be_trusted_is_unknown(serve, reply, why):
    assert_unknown(run_here(http_spec(serve(reply).url)), why)
