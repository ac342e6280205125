"""A LangGraph tool that refunds once for a ticket, however often a model calls it."""

from typing import Annotated

from langchain_core.tools import tool
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import InjectedState, ToolNode
from langgraph.types import RetryPolicy
from refunds import refund

import kubeffect


class Ticket(MessagesState):
    request_id: str


@tool
def refund_payment(
    payment: str, amount: int, request_id: Annotated[str, InjectedState("request_id")]
) -> dict:
    """Refund a payment, in cents. Call again only if the answer has safe_to_retry."""
    try:
        return {"outcome": "done", "refund": refund(request_id, payment, amount)}
    except kubeffect.NotExecuted:
        return {"outcome": "did_not_run", "safe_to_retry": True}
    except kubeffect.EffectError as refusal:
        return {
            "outcome": refusal.agent_outcome,
            "safe_to_retry": refusal.safe_to_retry,
            "effect": refusal.name,
        }


builder = StateGraph(Ticket)
builder.add_node(
    "tools",
    ToolNode([refund_payment], handle_tool_errors=False),
    # The executor's own error runs the node again, and the ledger then says what is known.
    retry_policy=RetryPolicy(max_attempts=2, retry_on=Exception),
)
builder.add_edge(START, "tools")
graph = builder.compile()
