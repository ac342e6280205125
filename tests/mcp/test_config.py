import pytest
from click.testing import CliRunner

from kubeffect.cli import main
from kubeffect.mcp.config import GatewayConfig, ServerAccess, Tool
from tests.docs.pages import read

TOOL = "tools:\n- name: refund\n  action: shop.refund\n  key: 'refund:{id}'\n"


@pytest.fixture
def mcp(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("KUBEFFECT_MCP_TOKEN", raising=False)

    def run(text, *arguments):
        (tmp_path / "gateway.yaml").write_bytes(text.encode())
        return CliRunner().invoke(main, ["mcp", "--config", "gateway.yaml", *arguments])

    return run


def test_a_file_from_windows_is_read(mcp):
    text = f"\ufeff---\n{TOOL}- {{name: look, passThrough: true}}\n---\n".replace("\n", "\r\n")

    assert mcp(text, "--check").output.splitlines() == [
        "refund: protected as shop.refund, with the key refund:{id}",
        "look: passed through",
        "Any other tool: refused",
    ]


@pytest.mark.parametrize(
    ("text", "error"),
    [
        ("", "gateway.yaml: is empty"),
        (f"{TOOL}---\n{TOOL}", ":6: a second document"),
        (f"{TOOL}  key: again\n", ":5: the key key is also on line 4"),
        (f"{TOOL}  timout: 5s\n", ":5: tools[0].timout: there is no such field. Did you mean"),
        (f"{TOOL}  timeout: 5\n", ":5: tools[0].timeout: 5 is not a duration"),
        (f"{TOOL}  timeout: 0s\n", ":5: tools[0].timeout: input should be greater"),
        (f"{TOOL}  passThrough: true\n", ":2: tools[0]: passThrough protects nothing"),
        (f"{TOOL}  ignore: [id]\n", ":5: tools[0].ignore: id is in the key"),
        (f"{TOOL.replace('{id}', '{a.id}')}  ignore: [a.id]\n", ":5: tools[0].ignore: a.id is in"),
        (f"{TOOL}  ignore: [a..b]\n", ":5: tools[0].ignore: 'a..b' is not a path"),
        (f"{TOOL}  idempotencyKey: same\n", ":5: tools[0].idempotencyKey: name at least one"),
        (f"{TOOL}  idempotencyFormat: ulid\n", ":5: tools[0].idempotencyFormat: input should be"),
        (f"{TOOL}  context: {{a: {'x' * 2048}}}\n", ":5: tools[0].context: This context cannot"),
        (f"{TOOL}context: support\n", ":5: context: "),
        (f"{TOOL}  notExecutedErrors: ['']\n", ":5: tools[0].notExecutedErrors[0]"),
        (f"{TOOL}- {{name: Refund, passThrough: true}}\n", ":5: tools[1].name: tools[0] has"),
        (f"{TOOL}- name: look\n", ":5: tools[1]: give it an action and a key"),
        (f"{TOOL}unnamedTools: allow\n", ":5: unnamedTools: input should be 'Refuse' or"),
        (f"{TOOL}server:\n  environment: [KEY=hush]\n", ":6: server.environment[0]: give a"),
        (TOOL.replace("shop.refund", "shop refund"), ":3: tools[0].action: 'shop refund' is not"),
        (TOOL.replace("{id}", "{id"), ":4: tools[0].key: The key template"),
        (TOOL.replace("name: ", "name: kubeffect_"), ":2: tools[0].name: names that begin"),
    ],
)
def test_a_mistake_is_told_with_its_line(mcp, text, error):
    done = mcp(text, "--check")

    assert done.exit_code == 1
    assert error in done.stderr
    assert "hush" not in done.stderr


@pytest.mark.parametrize(
    ("more", "arguments", "error"),
    [
        ("", [], "Give the server's command"),
        ("", ["--", "no-such-server"], "is not a program"),
        ("", ["--", "http://"], "URL is not valid"),
        ("", ["--listen", "eighty", "--", "cat"], "write it like 8000"),
        ("", ["--listen", "0.0.0.0:0", "--", "cat"], "Set KUBEFFECT_MCP_TOKEN"),
        ("server: {environment: [NOT_SET_HERE]}", ["--", "cat"], "$NOT_SET_HERE, which is not set"),
        ("server: {headersFromEnvironment: {A: HOME}}", ["--", "cat"], "Only a server at a URL"),
    ],
)
def test_a_gateway_that_cannot_work_does_not_start(mcp, more, arguments, error):
    done = mcp(TOOL + more, *arguments)

    assert done.exit_code
    assert error in done.stderr


def test_the_page_leaves_out_no_field():
    page = read("docs/reference/mcp.md").replace("`server.", "`server` `")
    fields = [
        f.alias
        for model in (GatewayConfig, Tool, ServerAccess)
        for f in model.model_fields.values()
    ]

    assert [name for name in fields if f"`{name}`" not in page] == []
