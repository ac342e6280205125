import asyncio
from types import SimpleNamespace

from mcp.types import JSONRPCRequest, JSONRPCResponse

from kubeffect.engine.held_claim import HeldClaim
from kubeffect.mcp.config import GatewayConfig
from kubeffect.mcp.exchange import Turn
from kubeffect.mcp.protected_call import ProtectedCall
from kubeffect.mcp.records import Records
from kubeffect.testing import MemoryLedger
from tests.mcp.harness import outcome


def test_a_success_is_never_told_as_did_not_run_while_its_report_is_on_the_way(monkeypatch):
    ledger = MemoryLedger()
    config = GatewayConfig.model_validate(
        {"tools": [{"name": "pay", "action": "pay", "key": "pay:1"}]}
    )
    monkeypatch.setattr(HeldClaim, "finish", lambda hold, report: hold.stop_renewing())

    async def succeed_after_a_person_gave_up(*_):
        ledger.lapse_lease("pay:1")
        ledger.resolve("pay:1", "FAILED")
        return JSONRPCResponse(jsonrpc="2.0", id=1, result={"content": []})

    async def call():
        server = SimpleNamespace(request=succeed_after_a_person_gave_up, is_child=False)
        first = Turn(JSONRPCRequest(jsonrpc="2.0", id=1, method="tools/call"), None)
        protected = ProtectedCall(config.for_call(config.tools[0]), None, server, first)
        return await protected.run(Records(ledger._context, config))

    assert outcome(asyncio.run(call())) == ("not_sure_if_saved", "Conflict")
    assert ledger.get("pay:1").state == "FAILED"
