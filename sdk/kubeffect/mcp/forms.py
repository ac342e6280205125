"""Whether the answer to a server's form lets the tool go on.

A field that decides this needs a yes. Any other holds a detail, and only must not say no.
"""

import re

from pydantic.alias_generators import to_snake

from kubeffect.api.base import Json
from kubeffect.mcp.messages import object_at

_YES = r"y(es)?|true|ok(ay)?|confirm(ed)?|approved?|accept|agree|proceed|continue|go ahead"
_NO = r"no?|false|abort|cancel(l?ed)?|declined?|deny|denied|reject(ed)?|stop|do not|don.t"
_NEITHER = (
    r"later|maybe|perhaps|not (sure|now|yet)|un(sure|decided)|(don.t|do not) know|abstain|skip"
    r"|(on )?hold|wait|defer|postpone|remind|ask|escalate|keep|leave|dismiss|never ?mind|nothing"
    r"|neither|neutral|go back"
)
_IS_YES = re.compile(_YES, re.I)
_IS_NOT_YES = re.compile(f"{_NO}|{_NEITHER}", re.I)
_STARTS_WITH_YES = re.compile(rf"\W*(?:{_YES})\b", re.I)
_HOLDS_BACK = re.compile(rf"^\W*(?:{_NO})\b|\b(?:{_NEITHER})\b", re.I)
_CONFIRMS = re.compile("confirm|approv|accept|agree|consent|proceed|continue|sure", re.I)
# By whole words, since text is also asked for under `approver` and `confirmation_email`.
_ASKS_FOR_A_YES = re.compile(
    r"(^|_)((confirm|approve|accept|agree|proceed|continue|sure)(_|$)"
    r"|(confirmation|confirmed|approval|approved|consent|decision|verdict)$)"
)
_YES_OR_NO_QUESTION = re.compile(
    r"^\W*(should|shall|may|can|is|are|do|would|really)\b(?!.*\bor\b)", re.I | re.S
)
_WORD = re.compile(r"[^\W_]+")


def is_yes(question: Json, answer: object) -> bool:
    """A form can be accepted, and still say no."""
    if not isinstance(answer, dict) or answer.get("action") != "accept":
        return False
    fields = object_at(question, "params", "requestedSchema", "properties")
    message = str(object_at(question, "params").get("message", ""))
    values = {name: _unanswered(object_at(fields, name)) for name in fields}
    values |= object_at(answer, "content")
    # The message is about a field only if the form has no other that could answer it.
    answering = [name for name in fields if _choices(object_at(fields, name))]
    answering += (name for name, value in values.items() if isinstance(value, bool))
    for name, value in values.items():
        field = object_at(fields, name)
        if not _lets_it_go_on(name, field, value, message if answering == [name] else ""):
            return False
    unticked = [name for name, value in values.items() if value is False]
    has_a_tick = any(value is True for value in values.values())
    return not unticked or (has_a_tick and not any(map(_CONFIRMS.search, unticked)))


def _unanswered(field: Json) -> object:
    return field.get("default", False if field.get("type") == "boolean" else None)


def _lets_it_go_on(name: str, field: Json, value: object, message: str) -> bool:
    asks = _asks_for_a_yes(name)
    if choices := _choices(field):
        prompts = [message, *(str(field.get(part, "")) for part in ("title", "description"))]
        asks = asks or any(_asks_for_a_yes(p) or _YES_OR_NO_QUESTION.match(p) for p in prompts)
        chosen = value if isinstance(value, list) else [] if value is None else [value]
        return _is_chosen_well(set(map(str, chosen)), choices, message, asks=asks)
    if not isinstance(value, str):
        return not (asks and value is None)
    text = value.strip(" \t\r\n.!")
    return bool(_IS_YES.fullmatch(text)) if asks else not _IS_NOT_YES.fullmatch(text)


def _asks_for_a_yes(text: str) -> bool:
    return bool(_ASKS_FOR_A_YES.search("_".join(_words(text))))


def _is_chosen_well(
    chosen: set[str], choices: dict[str, list[str]], message: str, *, asks: bool
) -> bool:
    """A yes is a word for it, the verb of "Refund it?", or all that a no leaves to choose."""
    verb = _words(message)[:1] if message.rstrip().endswith("?") else []
    yeses, others = set(), set()
    for choice, labels in ({value: [value] for value in chosen} | choices).items():
        texts = [" ".join(_words(label)) for label in labels]
        if any(map(_HOLDS_BACK.search, texts)):
            others.add(choice)
        elif any(_STARTS_WITH_YES.match(t) or (verb and t.split()[:1] == verb) for t in texts):
            yeses.add(choice)
    if not (asks or yeses or others):
        return True
    if not yeses and others and len(left := choices.keys() - others) == 1:
        yeses = left
    return bool(chosen) and chosen <= yeses


def _choices(field: Json) -> dict[str, list[str]]:
    """Each value of a single or a multiple choice, with the texts that it goes by."""
    holder = object_at(field, "items") or field
    listed = holder.get("oneOf", holder.get("anyOf", holder.get("enum")))
    titles = names if isinstance(names := holder.get("enumNames"), list) else []
    found = {}
    for index, choice in enumerate(listed if isinstance(listed, list) else ()):
        if not isinstance(choice, dict):
            found[str(choice)] = [str(text) for text in (choice, *titles[index : index + 1])]
        elif "const" in choice:
            found[str(choice["const"])] = [str(choice["const"]), str(choice.get("title", ""))]
    return found


def _words(text: str) -> list[str]:
    return _WORD.findall(to_snake(text))
