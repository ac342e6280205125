"""What lint says, and holds in memory, grows no faster than the file."""

import pytest

from kubeffect.lint import schema
from kubeffect.lint.linter import lint


def policy(name="a", more=""):
    head = "---\napiVersion: kubeffect.io/v1alpha1\nkind: EffectPolicy\n"
    return f"{head}metadata: {{name: {name}}}\nspec:\n  actions: [a]\n{more}"


@pytest.fixture
def found(tmp_path):
    def found(text):
        (tmp_path / "policy.yaml").write_text(text)
        return lint([str(tmp_path)]).diagnostics

    return found


def test_long_keys_are_not_repeated_for_each_value_below_them(found):
    nested = f"{{{'k' * 400}: " * 50 + "[null, null]" + "}" * 50

    lengths = [len(each.field) for each in found(policy(more=f"  deep: {nested}"))]

    assert 0 < max(lengths) <= 500


def test_an_object_has_a_limited_number_of_errors(found, monkeypatch):
    monkeypatch.setattr(schema, "MAX_ERRORS", 5)
    more = f"  record: [{'1, ' * 20}]\n" + "".join(f"  field{n}: 1\n" for n in range(20))

    assert len(found(policy(more=more))) == 10


def test_a_tie_names_a_few_of_its_rivals(found):
    ties = found("".join(policy(f"p{n}") for n in range(15)))

    assert [each.message.count(" and ") for each in ties] == [9] * 15
