"""A result that a person gives must be one that a later caller can read."""

import pytest

from kubeffect.services.resolve.inputs import ResolutionInput


@pytest.mark.parametrize(
    "result", ["NaN", '{"fee": -Infinity}', r'"\ud83d"', "[" * 300 + "]" * 300]
)
def test_what_only_pythons_own_parser_takes_for_json_is_refused(result):
    with pytest.raises(ValueError, match="must be JSON"):
        ResolutionInput("COMMITTED", "looked", result)
