import pytest

from tests.lint.repository import policy, run, said, verifier, write


def rules(*conditions):
    return policy(rules=[({"when": c} if c else {}) | {"decision": "Deny"} for c in conditions])


def reading(record, **http):
    return policy(verifier="pay", record=record) + verifier(http=http)


def scheduled(retain, when="OnDoubt"):
    verification = {"verifier": "pay", "when": when, "schedule": ["1h", "1h"]}
    return policy(retain=retain, verification=verification) + verifier()


APPROVAL = [{"decision": "RequireApproval"}]
CASES = {
    "error UnknownKind": [
        policy().replace("EffectPolicy", "EffectPolcy"),
        policy().replace("EffectPolicy", "effectpolicy"),
        policy().replace("v1alpha1", "v1"),
        policy().replace("kubeffect.io", "example.com"),
        policy().replace("apiVersion", "apiversion"),
    ],
    "error UnknownField": [policy(leese="1m"), policy() + "status: {conditions: {a: b}}"],
    "error MissingField": [policy().replace("name: refunds", "labels: {}")],
    "error InvalidValue": [
        policy(lease="0s"),
        policy(actions={"refund": True}),
        policy(record=["no\xa0break"]),
        policy(verifier="pay") + verifier(strength="Strong"),
    ],
    "error InvalidExpression": [verifier(http={"match": "1 +"}), rules("args.amount >")],
    "error InvalidTemplate": [
        verifier(http={"url": "https://a.example.com/{args}"}),
        policy(key="{a}{b}"),
    ],
    "error PolicyTie,error PolicyTie": [policy("a") + policy("b", "default")],
    "warning VerifierMissing": [
        policy(verifier="pay"),
        policy(verifier="pay") + verifier("pay", "b"),
    ],
    "warning DuplicateObject": [policy() + policy()],
    "warning DuplicateObject,error InvalidExpression": [verifier(http={"match": "("}) + verifier()],
    "warning UnreachableRule": [
        rules(None, "args.a"),
        rules("args.a", "args.b", "args.a"),
        rules("false"),
        rules("args.amount > 500", "args.amount > 10000"),
        rules("args.amount <= 5", "args.amount < 5"),
    ],
    "error ArgumentNotRecorded": [
        reading(["amount"], match="record.id == args.id"),
        reading(["order.id"], match="args['order'].total > 1.5"),
        reading(["order"], url="https://a.example.com/{args.order_id}"),
    ],
    "warning PlaceholderNotRecorded": [
        reading(None, url="https://a.example.com/{payment}"),
        policy(links=[{"title": "Open", "url": "https://a.example.com/{payment}"}]),
    ],
    "warning BlindApproval": [policy(rules=APPROVAL)],
    "warning ShortRetention": [
        scheduled("90m"),
        policy(retain="6m"),
        policy(retain="59m59s"),
        policy(verifier="pay", retain="1h") + verifier(absenceIsFinalAfter="2h"),
    ],
    "warning ShortAbsenceWindow": [verifier(absenceIsFinalAfter="0s")],
    "warning NoComplete": [verifier().replace("complete: status == 200", "maxPages: 1")],
    "warning SilentDoubts": [policy(verifier="pay", onDoubt="Silent") + verifier()],
    "warning UnusedSetting": [
        policy(lease="2h"),
        policy(approvals={"required": 2}),
        scheduled(None, "OnRequest"),
    ],
    "warning PlainCredential": [verifier(http={"headers": [{"name": "X-Api-Key", "value": "k"}]})],
    "": [
        policy("a", "one") + policy("a", "two"),
        policy(record=["id"], links=[{"title": "Open", "url": "https://a.example.com/{id}#{key}"}]),
        policy("a") + policy("b", actions=["refund*"]),
        policy(rules=APPROVAL, record=["amount"], approvals={"required": 2}),
        rules("args.amount > 10000", "args.amount > 500", "args.amount >= 500", None),
        rules("args.amount > 5", "args.count > 9", "args.amount < 9"),
        scheduled("2h"),
        policy(retain="1h"),
        reading(["order"], match="args.order.lines[0].id == 'args.other' && record.args.x"),
        reading(["order.id"], match="size(args.order) > 0 && args.order.id.startsWith('a')"),
        reading(None, match="(!has(args.a) || args.a.b) && (!('c' in args) || args.c)"),
        reading(None, url="https://a.example.com/{facts.id}/{key}"),
    ],
}


@pytest.mark.parametrize(
    ("expected", "text"),
    [pytest.param(codes, text, id=codes) for codes, texts in CASES.items() for text in texts],
)
def test_a_mistake_gets_its_code_and_only_an_error_fails_unless_strict(expected, text):
    result = run("lint", "-", stdin=text)

    assert ",".join(said(result)) == expected, result.stdout
    assert result.exit_code == ("error" in expected)
    assert run("lint", "--strict", "-", stdin=text).exit_code == bool(expected)


def test_a_key_that_appears_twice_is_refused_with_its_line():
    write({"policy.yaml": policy(paused=True) + "  paused: false\n"})

    result = run("lint", ".")

    assert result.exit_code == 1
    assert result.stdout.startswith(
        "policy.yaml:10: error UnreadableFile: the key paused is also on line 9."
    )


def test_a_finding_is_one_line_of_plain_text_that_quotes_no_value():
    header = {"name": "Authorization", "value": "hunter2\n"}
    write({"a\n.yaml": policy(**{"lease\x1b": "1m"}) + verifier(http={"headers": [header]})})

    assert run("lint", ".").stdout.splitlines() == [
        r"a\n.yaml:9: error UnknownField: spec.lease\x1b: there is no such field. "
        "Did you mean lease?",
        r"a\n.yaml:24: error InvalidValue: spec.http.headers[0].value: must match ^[ -~]*$",
        "Checked 2 objects: 2 errors, 0 warnings.",
    ]
