"""The templates. All that they print is escaped, and its control characters are spelled out."""

from datetime import datetime
from urllib.parse import urlencode

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
from starlette.responses import HTMLResponse

from kubeffect.api.effect import Attention, State
from kubeffect.api.times import format_time, moment
from kubeffect.core.messages.display import age, visible

# Each has the style of its badge.
_LABELS: dict[str, tuple[str, str]] = {
    Attention.OUTCOME_UNKNOWN: ("Outcome unknown", "warn"),
    Attention.LEASE_EXPIRED: ("Worker went silent", "warn"),
    Attention.CONFLICT: ("Conflict", "bad"),
    Attention.AWAITING_APPROVAL: ("Needs approval", "ask"),
    State.PENDING_APPROVAL: ("Not started", "ask"),
    State.EXECUTING: ("Running", "info"),
    State.COMMITTED: ("Happened", "good"),
    State.FAILED: ("Did not happen", "info"),
    State.AMBIGUOUS: ("Unknown", "warn"),
}


def effect_path(namespace: str, name: str) -> str:
    """Neither is ever free text."""
    return f"/effects/{namespace}/{name}"


def with_query(path: str, **query: object) -> str:
    given = {name: value for name, value in query.items() if value}
    return f"{path}?{urlencode(given)}" if given else path


def _time(at: datetime) -> Markup:
    return Markup('<time datetime="{}">{} UTC</time>').format(format_time(at), moment(at))


def _shown(value: object) -> object:
    """A key could otherwise turn the text around it backwards, or pass for another."""
    return visible(value) if isinstance(value, str) and not isinstance(value, Markup) else value


_templates = Environment(
    loader=PackageLoader(__package__),
    autoescape=True,
    finalize=_shown,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_templates.globals |= {"effect_path": effect_path, "with_query": with_query, "labels": _LABELS}
_templates.filters |= {"age": age, "time": _time, "number": "{:,}".format}


def render(template: str, status: int = 200, **context: object) -> HTMLResponse:
    return HTMLResponse(_templates.get_template(template).render(context), status)
