"""What import-linter cannot see: a way in could reach the store through its `LedgerContext`."""

import ast

import pytest

from tests.docs.pages import ROOT


@pytest.mark.parametrize("package", ["cli", "client", "inbox", "integrations", "mcp"])
def test_a_way_in_leaves_the_store_to_the_engine_and_the_services(package):
    modules = sorted((ROOT / "sdk/kubeffect" / package).rglob("*.py"))
    uses = [
        f"{module.name}:{node.lineno}"
        for module in modules
        for node in ast.walk(ast.parse(module.read_text()))
        if isinstance(node, ast.Attribute) and node.attr == "store"
    ]
    assert modules
    assert uses == []
