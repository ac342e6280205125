"""Whether text from a command line is the key that its author meant.

A template that nothing rendered gives every call one key, so all but the first are skipped. A
character that nobody sees gives one call a second key, so it is sent again.
"""

import re
import unicodedata

_MISSING_VALUE = r"<no value>|<nil>|\[object Object\]|(?:^|:)(?:null|NULL|None|undefined)(?::|$)"
_TEMPLATES = {
    "a variable that no shell has expanded": (
        r"\$\{|\$[A-Z_][A-Z0-9_]|(?<![^\W_])\$[A-Za-z_]|`[a-z][^`]*`"
    ),
    "a template that was never rendered": "|".join(
        [
            r"\{\{(?!\d)|\{%",  # Jinja, Go, Argo, GitHub Actions
            r"\$[(\[]",  # Tekton, Azure Pipelines, GitLab
            r"[#%@]\{|<%|<\+\w",  # Ruby, Octopus, Data Factory, Harness
            r"<<\s*[a-z]+\.|\(\(\s*[A-Za-z_][-\w.:/]*\s*\)\)",  # CircleCI, Concourse
            r"\{\s*(?:[A-Za-z_][\w.]*\s*)?\}|%\(\w+\)[sd]",  # Python, xargs
            r"<[a-z]+(?:\.[-a-z]+)+>",  # EventBridge
            r"(?<![^\W_])\$\.[A-Za-z_]",  # Step Functions
            r"\[\[\s*\.\w",  # Go, with the brackets that Nomad Pack uses
            r"%[A-Za-z_][\w.]{2,}%(?![0-9A-Fa-f]{2})|%Y(?![a-z])",  # cmd, TeamCity, strftime
        ]
    ),
    "a word that stands for a missing value": _MISSING_VALUE,
}
_ADVICE = "Every call would get the same key. Have the scheduler or the shell fill it in."
_BYTE_ORDER_MARKS = ("\ufeff", "\xef\xbb\xbf")
# Inside a part, a line break or a tab is text like any other.
_CONTROL_AT_AN_EDGE = re.compile("(?<![^:])[\0-\x1f\x7f-\x9f]|[\0-\x1f\x7f-\x9f](?![^:])")
# Some scripts, and emoji, are spelled with these.
_JOINER = re.compile("(?<=[^\0-\x7f])[\u200c\u200d](?=[^\0-\x7f])")


def objection(text: str) -> str | None:
    """What is wrong with a key or a part of one, to follow its name. It quotes nothing of it."""
    for what, pattern in _TEMPLATES.items():
        if re.search(pattern, text):
            return f"holds {what}. {_ADVICE}"
    if unseen := stray(text):
        return (
            f"holds {unseen}, so the same call would get another key and be sent again. Remove it "
            "where the value comes from: save a list as UTF-8 with LF line ends and no byte order "
            "mark."
        )
    return None


def stands_for_nothing(text: str) -> bool:
    """Whether it is what some language prints for a value that is missing."""
    return re.search(_MISSING_VALUE, text) is not None


def stray(text: str) -> str | None:
    """Names a character that nobody sees."""
    if any(mark in text for mark in _BYTE_ORDER_MARKS):
        return "a byte order mark"
    if "\r" in text:
        return "a carriage return"
    unseen = (c for c in _JOINER.sub("", text) if unicodedata.category(c) == "Cf" or c == "\ufffd")
    if character := next(iter(_CONTROL_AT_AN_EDGE.findall(text) or unseen), None):
        return f"the character U+{ord(character):04X}"
    return "a space at its start or its end" if text != text.strip() else None
