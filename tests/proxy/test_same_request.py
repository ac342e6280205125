"""Equal bodies and queries are one request, unequal ones never are, and unclear ones are none."""

import gzip
import json
from decimal import Decimal
from urllib.parse import quote, urlencode

import httpx2
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kubeffect.api.effect import Digests
from kubeffect.core.cel.program import CelError, Inputs, Program
from kubeffect.core.effects.identity import is_same_call
from kubeffect.proxy.bodies import MAX_FIELDS
from tests.support.proxy_intents import FORM, JSON, intent, refusal

MULTIPART = "multipart/form-data; boundary=XX"


def digest(*arguments, **options):
    return intent(*arguments, **options).identity.digest


def multipart(*parts):
    """Each is what follows `name=`, and the content."""
    head = "--XX\r\nContent-Disposition: form-data; name="
    return ("".join(f"{head}{name}\r\n\r\n{it}\r\n" for name, it in parts) + "--XX--\r\n").encode()


def documents(leaves, names):
    def branches(inner):
        return st.lists(inner, max_size=3) | st.dictionaries(names, inner, max_size=3)

    return st.dictionaries(names, st.recursive(leaves, branches, max_leaves=6), max_size=3)


def reversed_members(data):
    if isinstance(data, dict):
        return {name: reversed_members(data[name]) for name in reversed(data)}
    return [*map(reversed_members, data)] if isinstance(data, list) else data


ANY_LEAF = st.none() | st.booleans() | st.integers() | st.text(max_size=5)
# Few, so that two documents are often alike.
FEW_LEAVES = st.sampled_from([None, True, False, 0, 1, 2**53, 2**53 + 1, "", "1", "null", "1e0"])
PAIRS = st.lists(st.tuples(st.sampled_from(["a", "b", "c[d]", "é f"]), st.text(max_size=4)))
FEW_PAIRS = st.lists(
    st.tuples(st.sampled_from(["a", "b[]", "c[d]"]), st.sampled_from(["", "1", "1,", "1&a="])),
    max_size=3,
)


def by_name(pairs):
    return sorted(pairs, key=lambda pair: pair[0])


@given(documents(ANY_LEAF, st.text('ab"é', max_size=2)))
def test_json_is_one_request_however_it_is_written(data):
    other = json.dumps(reversed_members(data), indent=2, ensure_ascii=False).encode("utf-8-sig")

    assert digest(other, "Application/vnd.api+JSON; charset=UTF-8") == digest(data)
    assert intent(other).arguments["body"] == data


@given(st.lists(documents(FEW_LEAVES, st.sampled_from("ab")), min_size=2, max_size=8))
def test_other_json_is_another_request(several):
    assert len(set(map(digest, several))) == len({json.dumps(it, sort_keys=True) for it in several})


@given(PAIRS)
def test_a_form_is_one_request_however_it_is_written(pairs):
    first, second = urlencode(pairs), urlencode(by_name(pairs), safe="[]", quote_via=quote)
    sent = httpx2.Request("POST", "/", files=[(name, (None, it)) for name, it in by_name(pairs)])

    assert digest(first.encode(), FORM) == digest(second.encode(), FORM)
    assert digest(first.encode(), FORM) == digest(sent.read(), sent.headers.get("Content-Type"))
    assert digest(query=first) == digest(query=second)


@given(st.lists(FEW_PAIRS, min_size=2, max_size=8))
def test_another_form_is_another_request(several):
    count = len({tuple(by_name(pairs)) for pairs in several})

    assert len({digest(urlencode(pairs).encode(), FORM) for pairs in several}) == count
    assert len({digest(query=urlencode(pairs)) for pairs in several}) == count


def test_a_number_counts_by_its_exact_value():
    assert len({digest(b"[%s]" % it) for it in (b"100", b"100.0", b"1e2", b"0.1E+3")}) == 1
    near = (b"0.1", b"0.10000000000000000001", b"1e400", b"1e401", b"9" * 40, b"9" * 39 + b"8")
    assert len({digest(b"[%s]" % it) for it in near}) == len(near)
    assert intent(b'{"a": 0.1}').arguments["body"] == {"a": Decimal("0.1")}


def test_each_part_of_a_request_counts():
    file = '"f"; filename="a.txt"'
    requests = [
        digest(),
        digest(item="2"),
        digest(query="a=1"),
        digest(b"a=1", FORM),
        digest({"a": 1}),
        digest(b"a=1&a=2", FORM),
        digest(b"a=2&a=1", FORM),
        digest(b"a=%E9", FORM),
        digest(b"a=%E8", FORM),
        digest(b"a=%C3%A9", FORM),
        digest(b"a=%C3%A9", f"{FORM}; charset=iso-8859-1"),
        digest(b"a=1", "text/plain"),
        digest(b"a=1", "text/csv"),
        digest(b"a=2", "text/csv"),
        digest(multipart((file, "1")), MULTIPART),
        digest(multipart((file, "2")), MULTIPART),
        digest(multipart((file.replace("a.txt", "b.txt"), "1")), MULTIPART),
        digest(multipart((f"{file}\r\nContent-Type: text/html", "1")), MULTIPART),
    ]
    assert len(set(requests)) == len(requests)


def test_what_real_clients_send_is_read():
    stripe = b"amount=5&metadata[order]=7&items[0][price]=p&expand[]=a&expand[]=b&description="
    assert intent(stripe, FORM).arguments["body"] == {
        "amount": "5",
        "metadata": {"order": "7"},
        "items": {"0": {"price": "p"}},
        "expand": ["a", "b"],
        "description": "",
    }
    assert digest(b"a=1", f"{FORM}; charset=ISO-8859-1") == digest(b"a=1", FORM)
    dotnet = multipart(("a", "1"), ("f; filename=a.txt; filename*=utf-8''a.txt", "x"))
    browser = multipart(('"f"; filename="a.txt"', "x"), ('"a"', "1"))
    assert digest(dotnet, 'multipart/form-data; boundary="XX"') == digest(browser, MULTIPART)
    assert intent(query="ids=1;2").arguments["query"] == {"ids": "1;2"}


LATIN = "; charset=ISO-8859-1"
JERSEY = multipart(("id", "7"), ("f", "x")).replace(b"name=f", b'filename="a"; size=1; name="f"')
ORDINARY = {
    "curl's raw percent": (b"id=7&a=50% off", FORM, "a", "50% off"),
    "curl's raw semicolon": (b"id=7&a[b]=text/html;charset=utf-8&a[c]=1", FORM, "a.c", "1"),
    "Spring's and ASP.NET's lists": (b"id=7&a[0].b[1].c=x", FORM, "a['0'].b['1'].c", "x"),
    "Mailgun's names": (b"id=7&from=a&From=a&to=b", FORM, "to", "b"),
    "Java's form": (b"id=7&a=Jos%E9", FORM + LATIN, "a", "José"),
    "Java's JSON": (b'{"id": 7, "a": "Jos\xe9"}', JSON + LATIN, "a", "José"),
    "Java's part": (
        multipart(("id", "7"), (f"a\r\nContent-Type: text/plain{LATIN}", "José"))
        .decode()
        .encode("latin-1"),
        MULTIPART,
        "a",
        "José",
    ),
    "Apache's label on a file": (
        multipart(("id", "7"), ("f; filename=a", "é")),
        MULTIPART + LATIN,
        "f.filename",
        "a",
    ),
    "Jersey's file": (JERSEY, MULTIPART, "f.filename", "a"),
    ".NET's file": (
        multipart(("id", "7"), ("f; filename=R&D.pdf; filename*=utf-8''R&D.pdf", "x")),
        MULTIPART,
        "f.filename",
        "R&D.pdf",
    ),
}


@pytest.mark.parametrize(("body", "kind", "field", "value"), ORDINARY.values(), ids=ORDINARY)
def test_an_ordinary_body_gives_its_key_and_its_fields(body, kind, field, value):
    made = intent(body, kind, key="{body.id}")

    assert made.key == "7"
    assert holds(f"args.body.{field} == '{value}'", made)


UNREADABLE = {
    "broken JSON": (b'{"a": }', JSON, "line 1, column 7"),
    "two documents": (b'{"a": 1}{"a": 2}', JSON, "not JSON"),
    "a name twice": (b'{"b": {"a": 1, "\\u0061": 2}}', JSON, "one name twice"),
    "NaN": (b"[NaN]", JSON, "NaN"),
    "a huge integer": (b"9" * 5000, JSON, "no usable size"),
    "a huge exponent": (b"1e" + b"9" * 30, JSON, "no usable size"),
    "Latin-1": (b'"\xe9"', JSON, "not UTF-8"),
    "deep JSON": (b"[" * 40 + b"]" * 40, JSON, "32 deep"),
    "endless JSON": (b"[" * 2**20, JSON, "32 deep"),
    "two types": (b"{}", f"{FORM},/json", "Content-Type"),
    "two charsets": (b"{}", f"{JSON}; charset=utf-7; charset=utf-8", "Content-Type"),
    "an escape that only IIS reads": (b"%u0061mount=9", FORM, "%25"),
    "a name in brackets": (b"amount=1&[amount]=9", FORM, "brackets"),
    "a stray bracket": (b"amount=1&amount]=9", FORM, "brackets"),
    "a value with fields": (b"a=1&a[b]=2", FORM, "both a value"),
    "the same with a dot": (b"a[b]=1&a[b].c=2", FORM, "both a value"),
    "a deep form": (b"a" + b"[b]" * 40 + b"=1", FORM, "32 deep"),
    "many fields": (b"a=1&" * MAX_FIELDS + b"a=1", FORM, "10,000"),
    "many parts": (multipart(*[("a", "")] * (MAX_FIELDS + 1)), MULTIPART, "10,000"),
    "no boundary": (multipart(("a", "1")), "multipart/form-data", "not whole"),
    "two boundaries": (multipart(("a", "1")), f"{MULTIPART}; boundary=YY", "Content-Type"),
    "half a form": (multipart(("a", "1"))[:-8], MULTIPART, "not whole"),
    "parts after the end": (multipart(("a", "1")) * 2, MULTIPART, "after its end"),
    "a part before the first": (multipart(("a", "1"), ("b", "2"))[6:], MULTIPART, "before its"),
    "a part after the last": (
        multipart(("a", "1")) + b"Content-Disposition: form-data; name=b\r\n\r\n2",
        MULTIPART,
        "after its last",
    ),
    "a part in a part": (multipart(("a", "1\n--XX\nmore")), MULTIPART, "inside a part"),
    "a part with two names": (multipart(('"a"; name="b"', "1")), MULTIPART, "unclear headers"),
    "an extended name": (multipart(("a; name*=utf-8''b", "1")), MULTIPART, "unclear headers"),
    "a name in a file's": (
        multipart(('a; filename="; name=b"', "1")),
        MULTIPART,
        "unclear headers",
    ),
    "an escape in a name": (multipart((r'"a\mount"', "1")), MULTIPART, "unclear headers"),
    "a bare name with more": (multipart(("amount,a", "1")), MULTIPART, "unclear headers"),
    "two dispositions": (
        multipart(("a\r\nContent-Disposition: form-data; name=b", "1")),
        MULTIPART,
        "unclear headers",
    ),
    "an encoded part": (
        multipart(("a\r\nContent-Transfer-Encoding: base64", "MQ==")),
        MULTIPART,
        "encoded part",
    ),
}


@pytest.mark.parametrize(("body", "kind", "why"), UNREADABLE.values(), ids=UNREADABLE)
def test_what_servers_read_in_different_ways_is_refused(body, kind, why):
    said = refusal(body, kind)
    assert said.startswith("unreadable-request")
    assert why in said


def holds(rule, made):
    return Program("rule", rule, ["args"]).holds(Inputs({"args": made.arguments}))


LARGE = b'{"amount": 900}'
OPAQUE = {
    "no type": (LARGE, None, []),
    "plain text": (LARGE, "text/plain", []),
    "curl's default type": (b" " + LARGE, FORM, []),
    "the same in UTF-16": (LARGE.decode().encode("utf-16"), FORM, []),
    "the same after a comment": (b"/**/" + LARGE, FORM, []),
    "a type like both": (LARGE, f"{FORM}+json", []),
    "UTF-7": (b'{"+AGE-mount": 900}', f"{JSON}; charset=utf-7", []),
    "EBCDIC": (quote("amount".encode("cp037")).encode() + b"=9", f"{FORM}; charset=ibm037", []),
    "gzip": (gzip.compress(LARGE), JSON, [("Content-Encoding", "gzip")]),
}


@pytest.mark.parametrize(("body", "kind", "fields"), OPAQUE.values(), ids=OPAQUE)
def test_a_body_that_is_not_read_fails_a_rule_and_makes_no_key(body, kind, fields):
    with pytest.raises(CelError):
        holds("has(args.body.amount)", intent(body, kind, fields=fields))
    assert "not JSON or a form" in refusal(body, kind, fields=fields, key="{body.amount}")


UTF7 = "\r\nContent-Type: text/plain; charset=utf-7"
RIVALS = {
    "in JSON": ({"pay": {"to": "ann", "TO": "eve"}, "id": "7"}, JSON, ""),
    "in a form": (b"pay[to]=ann&pay[TO]=eve&id=7", FORM, ""),
    "at the top": ({"pay": {"to": "ann"}, "Pay": {"to": "eve"}, "id": "7"}, JSON, ""),
    "after PHP's space": (b"pay[to]=ann&+pay[to]=eve&id=7", FORM, ""),
    "after a semicolon": (b"pay[to]=ann&a=1;pay[to]=eve&id=7", FORM, ""),
    "before a semicolon": (b"pay[to]=eve;a=ann&id=7", FORM, ""),
    "after one in the query": (b"pay[to]=ann&id=7", FORM, "a=1;pay[to]=eve"),
    "in UTF-7": (multipart(("id", "7"), (f'"pay[to]"{UTF7}', "ann")), MULTIPART, ""),
    "in the query": (b"pay[to]=ann&id=7", FORM, "Pay[to]=eve&id=7"),
}


@pytest.mark.parametrize(("body", "kind", "query"), RIVALS.values(), ids=RIVALS)
def test_a_field_with_a_rival_fails_only_what_reads_it(body, kind, query):
    made = intent(body, kind, query=query, key="{body.id}")

    assert holds("args.body.id == '7'", made)
    with pytest.raises(CelError):
        holds("args.body.pay.to == 'ann'", made)
    assert "in different ways" in refusal(body, kind, query=query, key="{body.pay.to}")


def test_a_field_with_a_rival_still_counts():
    assert digest({"a": {"b": 1, "B": 2}}) != digest({"a": {"b": 2, "B": 1}})
    assert digest(b"a=1;b=2", FORM) != digest(b"a=1;b=3", FORM)
    assert digest({"a": 1}, query="a=2") != digest({"a": 1}, query="a=3")


def test_a_parameter_that_agrees_or_is_ignored_is_no_rival():
    assert intent({"id": 7}, query="id=7", key="{body.id}").key == "7"
    assert intent({"id": 7}, query="id=8", key="{body.id}", ignore=["query.id"]).key == "7"


OVERRIDES = {
    "with a twin": (b"_method=DELETE&_METHOD=POST", FORM),
    "after a semicolon": (b"a=1;_method=DELETE", FORM),
    "in UTF-7": (multipart(*[(f"_method{UTF7}", "+AEQ-ELETE")] * 2), MULTIPART),
    "in an unreadable form": (b"_method=DELETE&a]=1", FORM),
    "in unreadable JSON": (b'{"\\u005fmethod": "DELETE", "a": 1, "a": 2}', JSON),
}


@pytest.mark.parametrize(("body", "kind"), OVERRIDES.values(), ids=OVERRIDES)
def test_an_override_is_found_in_an_unclear_body(body, kind):
    """As `unreadable-request`, a policy that only observes would let it through."""
    delete = {"match": "DELETE /pay/{id}", "action": "void", "key": "void:{path.id}"}

    assert refusal(body, kind, others=[delete]).startswith("unclear-route")


def test_an_ignored_field_does_not_count():
    def made(time, amount=1):
        body = {"at": time, "lines": [{"at": time, "amount": amount}]}
        return intent(body, query=f"n={time}", ignore=["body.at", "body.lines.at", "query.n"])

    assert made(1).identity.digest == made(2).identity.digest != made(1, 2).identity.digest
    assert made(1).arguments["body"] == {"lines": [{"amount": 1}]}


@pytest.mark.parametrize("before", [[], ["body.a"], ["body.a", "body.b"], ["body.b", "body.c"]])
def test_a_repeat_is_known_after_more_is_ignored(before):
    body, now = {"a": 1, "b": 1, "c": 1, "amount": 1}, ["body.a", "body.b", "body.c"]
    stored = Digests(arguments_digest=digest(body, ignore=before))

    assert is_same_call(intent(body, ignore=now).identity, stored)
    assert not is_same_call(intent(body | {"amount": 2}, ignore=now).identity, stored)


def test_only_the_listed_headers_count():
    def made(*fields):
        return intent(fields=fields, headers=["Stripe-Account"])

    ours = made(("stripe-account", "a"), ("User-Agent", "1"))
    assert ours.identity.digest == made(("STRIPE-ACCOUNT", "a")).identity.digest
    assert ours.identity.digest != made(("Stripe-Account", "b")).identity.digest
    assert ours.arguments["header"] == {"stripe-account": "a"}
    assert made().arguments["header"] == {"stripe-account": None}


@pytest.mark.parametrize(
    "name", ["X_Account", "x.account", "X_User", "X_Order", "Content_Type", "Idempotency_Key"]
)
def test_another_spelling_of_a_header_that_is_read_is_refused(name):
    route = {"headers": ["X-Account"], "callers": ["X-User"], "key": "{header.X-Order}"}

    assert intent(fields=[("X-Order", "1"), ("X_Other", "a")], **route).key == "1"
    assert "Some servers take" in refusal(fields=[("X-Order", "1"), (name, "a")], **route)


def test_a_header_that_counts_is_sent_once():
    assert "twice" in refusal(fields=[("X-Account", "a")] * 2, headers=["X-Account"])
    assert "two Content-Type" in refusal({}, fields=[("Content-Type", FORM)])
