"""What the gateway makes of an answer, and of a spelling."""

import json
import random
from datetime import UTC, datetime, timedelta, timezone

import pytest

from kubeffect import InvalidCall
from kubeffect.mcp import defaults
from kubeffect.mcp.coercion import coerce
from kubeffect.mcp.forms import is_yes
from kubeffect.mcp.normalization import normalize
from kubeffect.mcp.schemas import Schema
from kubeffect.mcp.surrogates import Decoder

ID = "3f2504e0-4f89-41d3-9a0c-0305e82c3301"
UUID = {"type": "string", "format": "uuid"}
MOMENT = Schema({"properties": {"at": {"format": "date-time"}}})


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ({"go": True}, True),
        ({"go": True, "receipt": False, "note": "no rush"}, True),
        ({}, False),
        ({"go": False}, False),
        ({"go": True, "iConfirm": False}, False),
        ({"go": True, "choice": "Cancel"}, False),
    ],
)
def test_an_accepted_form_may_still_say_no(content, expected):
    question = {"params": {"requestedSchema": {"properties": {"go": {"type": "boolean"}}}}}

    assert is_yes(question, {"action": "accept", "content": content}) is expected


@pytest.mark.parametrize(
    ("field", "value", "expected"),
    [
        ({"enum": ["Yes, refund it", "No, keep it"]}, "No, keep it", False),
        ({"enum": ["Yes, refund it", "No, keep it"]}, "Yes, refund it", True),
        ({"enum": ["Send", "Don't send"]}, "Don't send", False),
        ({"oneOf": [{"const": "keep", "title": "No thanks"}]}, "keep", False),
        ({"enum": ["normal", "express"]}, "normal", True),
        ({"type": "string"}, "No longer needed", True),
    ],
)
def test_a_choice_says_no_by_its_first_word(field, value, expected):
    question = {"params": {"requestedSchema": {"properties": {"it": field}}}}

    assert is_yes(question, {"action": "accept", "content": {"it": value}}) is expected


@pytest.mark.parametrize(
    ("name", "field", "value", "expected"),
    [
        ("it", {"enum": ["Yes", "Maybe later"]}, "Maybe later", False),
        ("it", {"enum": ["Refund it", "Ask my manager", "No"]}, "Ask my manager", False),
        ("it", {"enum": ["Send", "Don't send"]}, "Send", True),
        ("it", {"oneOf": [{"const": "a", "title": "OK"}, {"const": "b"}]}, "a", True),
        ("it", {"oneOf": [{"const": "a", "title": "OK"}, {"const": "b"}]}, "b", False),
        ("confirm", {"enum": ["Ja", "Nein"]}, "Nein", False),
        ("confirmRefund", {"type": "string"}, "nope", False),
        ("confirmation", {"type": "string"}, "", False),
        ("confirmation", {"type": "string"}, "yes, but only half", False),
        ("confirmation", {"type": "string"}, " YES ", True),
        ("confirmation_email", {"type": "string"}, "a@example.com", True),
        ("measure", {"enum": ["kg", "lb"]}, "kg", True),
    ],
)
def test_a_field_that_asks_whether_to_go_on_needs_a_yes(name, field, value, expected):
    question = {"params": {"requestedSchema": {"properties": {name: field}}}}

    assert is_yes(question, {"action": "accept", "content": {name: value}}) is expected


@pytest.mark.parametrize(
    ("message", "field", "yes", "neutral"),
    [
        ("", {"enum": ["Refund", "Decide later"]}, "Refund", "Decide later"),
        ("", {"enum": ["send", "not_sure", "cancel"]}, "send", "not_sure"),
        ("", {"enum": ["Continue", "Continue later"]}, "Continue", "Continue later"),
        ("", {"enum": ["Send", "I don't know"]}, "Send", "I don't know"),
        ("", {"enum": ["Skip", "No"]}, None, "Skip"),
        ("", {"enum": ["a", "b"], "enumNames": ["Yes", "Hm"]}, "a", "b"),
        ("", {"enum": ["Yes", "No"], "default": "No"}, "Yes", None),
        ("", {"items": {"enum": ["Yes", "Hm"]}}, ["Yes"], ["Yes", "Hm"]),
        ("", {"items": {"enum": ["Yes", "Hm"]}}, ["Yes"], []),
        ("", {"enum": ["Ja", "Vielleicht"], "title": "Are you sure?"}, None, "Vielleicht"),
        ("Refund 40?", {"enum": ["Refund now", "Think it over"]}, "Refund now", "Think it over"),
        ("Should I send it?", {"enum": ["Ja", "Vielleicht"]}, None, "Vielleicht"),
        ("", {"type": "string"}, "It broke", "Maybe."),
    ],
)
def test_a_neutral_choice_is_no_yes(message, field, yes, neutral):
    def says_yes(value):
        question = {
            "params": {"message": message, "requestedSchema": {"properties": {"it": field}}}
        }
        content = {} if value is None else {"it": value}
        return is_yes(question, {"action": "accept", "content": content})

    assert not says_yes(neutral)
    assert yes is None or says_yes(yes)


@pytest.mark.parametrize("message", ["Which speed?", "Do you want normal or express?"])
def test_a_choice_of_a_detail_needs_no_yes(message):
    form = {"properties": {"speed": {"enum": ["normal", "express"]}}}
    question = {"params": {"message": message, "requestedSchema": form}}

    assert is_yes(question, {"action": "accept", "content": {"speed": "express"}})


INTEGER = {"type": "integer"}
CARD_OR_BANK = {
    "oneOf": [
        {"properties": {"kind": {"const": "card"}, "id": {"type": "string"}}},
        {"properties": {"kind": {"enum": ["bank"]}, "id": INTEGER}},
    ]
}


@pytest.mark.parametrize(
    ("schema", "sent", "real"),
    [
        (INTEGER, " 2 ", 2),
        (INTEGER, 2.0, 2),
        ({"type": "number"}, "2.5", 2.5),
        ({"type": "number"}, "9007199254740993", 9007199254740993),
        ({"type": "boolean"}, "false", False),
        ({"type": "boolean"}, 1, True),
        ({"enum": [1, 2]}, "2", 2),
        ({"anyOf": [INTEGER, {"type": "null"}]}, "null", None),
        ({"type": "array", "items": {"$ref": "#/$defs/line"}}, '[{"n": "2"}]', [{"n": 2}]),
        ({"type": ["array", "string"]}, '["a"]', ["a"]),
        ({"type": ["integer", "string"]}, "2", "2"),
        ({"type": ["string", "null"]}, "null", "null"),
        ({"type": "string"}, "[1]", "[1]"),
        ({}, "2", "2"),
        ({"anyOf": [{"const": "auto"}, INTEGER]}, "2", 2),
        ({"anyOf": [{"type": "string", "enum": ["2"]}, INTEGER]}, "2", "2"),
        ({"anyOf": [{"type": "string", "enum": ["a"]}, {"type": "null"}]}, "null", None),
        ({"anyOf": [UUID, {"type": "null"}]}, "null", None),
        ({"type": ["array", "string", "null"]}, "null", None),
        ({"type": "array"}, r'["\ud83d"]', ["\ufffd"]),
        (CARD_OR_BANK, {"kind": "bank", "id": "2"}, {"kind": "bank", "id": 2}),
        (CARD_OR_BANK, {"kind": "card", "id": "2"}, {"kind": "card", "id": "2"}),
    ],
)
def test_a_value_gets_the_type_that_its_schema_asks_for(schema, sent, real):
    root = {"properties": {"it": schema}, "$defs": {"line": {"properties": {"n": INTEGER}}}}

    assert repr(coerce({"it": sent}, root)) == repr({"it": real})


@pytest.mark.parametrize(
    ("kind", "sent"),
    [
        ("integer", "2.5"),
        ("integer", ""),
        ("integer", "9" * 10**6),
        ("number", "nan"),
        ("number", "1,000"),
        ("boolean", "maybe"),
        ("string", 2),
        ("array", "a"),
        ("array", "[NaN]"),
        ("array", "[" * 10**6),
    ],
    ids=lambda value: str(value)[:9],
)
def test_no_value_is_made_up_to_fit(kind, sent):
    with pytest.raises(InvalidCall, match="do not fit"):
        coerce({"it": sent}, {"properties": {"it": {"type": kind}}})


def test_defaults_end_in_a_schema_that_contains_itself_and_are_not_guessed_among_alternatives():
    either = {"anyOf": [{"properties": {"n": {"default": n}}} for n in (1, 2)]}
    schema = Schema({"properties": {"next": {"$ref": "#", "default": {}}, "either": either}})

    assert defaults.filled({"either": {}}, schema) == {"either": {}, "next": {"next": {}}}


def test_no_default_stands_in_for_a_value_that_a_server_may_read_in_another_case():
    schema = Schema({"properties": {"amount": {"default": 1}, "n": {"default": 2}, "N": {}}})

    assert defaults.filled({"Amount": 5000, "N": 3}, schema) == {"Amount": 5000, "N": 3, "n": 2}


def test_only_halves_are_replaced_wherever_a_reply_is_cut():
    chance = random.Random(1)
    pieces = ["\ud83d", "\ude00", "😀", "é", "\\", r"\ud83d", '"', "u", "\n"]
    for _ in range(500):
        text = "".join(chance.choices(pieces, k=8))
        whole = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
        sent, decoder = f'[{json.dumps(text)}, "😀"]'.encode(), Decoder()
        cuts = sorted(chance.sample(range(len(sent)), 6))
        chunks = (sent[start:end] for start, end in zip([0, *cuts], [*cuts, None], strict=True))
        assert json.loads("".join(map(decoder.decode, chunks))) == [whole, "😀"]


@pytest.mark.parametrize(
    ("schema", "wrap"),
    [
        ({"anyOf": [{"type": "null"}, {"format": "uuid4"}]}, lambda text: text),
        ({"$ref": "#/$defs/loop"}, lambda text: text),
        ({"items": UUID}, lambda text: [text, text]),
        ({"prefixItems": [{}, UUID]}, lambda text: [ID.upper(), text]),
        ({"additionalProperties": UUID}, lambda text: {"any": text}),
    ],
)
def test_a_format_is_found_wherever_the_schema_puts_it(schema, wrap):
    loop = {"allOf": [{"$ref": "#/$defs/loop"}, {"$ref": "#/missing"}, UUID]}
    root = {"properties": {"id": schema}, "$defs": {"loop": loop}}

    found = normalize({"id": wrap(ID.upper()), "plain": ID.upper()}, Schema(root))

    assert found == {"id": wrap(ID), "plain": ID.upper()}


def test_times_share_a_spelling_only_if_they_are_one_moment():
    chance = random.Random(1)
    for _ in range(200):
        moment = datetime(2027, 1, 4, tzinfo=UTC) + timedelta(milliseconds=chance.randrange(10**9))
        zone = timezone(timedelta(minutes=15 * chance.randrange(-48, 48)))
        text = moment.astimezone(zone).isoformat(chance.choice("Tt "), "milliseconds")
        assert normalize({"at": text}, MOMENT) == {"at": moment.isoformat()[:-6] + "Z"}
    for text in ("2027-01-04T09:00:00", "2027-01-04T09:00:00.0000001Z", "1799000000", "soon"):
        assert normalize({"at": text}, MOMENT) == {"at": text}
