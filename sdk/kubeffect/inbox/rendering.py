"""The templates. All that they print is escaped, and its control characters are spelled out."""

import re
from collections.abc import Mapping
from datetime import datetime
from urllib.parse import urlencode

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
from starlette.requests import Request
from starlette.responses import HTMLResponse

from kubeffect.api.times import format_time, moment
from kubeffect.core.messages.display import visible
from kubeffect.inbox import labels

_VIEW = ("q", "action", "namespace", "kind")
_UNITS = {"s": "sec", "m": "min", "h": "hours", "d": "days"}
# Text has its quotes escaped, so only a template's own attribute can match.
_BEFORE_OWN_PATH = re.compile(r"""\b(?:href|action|hx-get|hx-post)="(?=/)""")


def root_of(request: Request) -> str:
    """What this browser puts before the path of every page. Mostly nothing."""
    return request.base_url.path.removesuffix("/")


def effect_path(namespace: str, name: str) -> str:
    """Neither is ever free text."""
    return f"/effects/{namespace}/{name}"


def with_query(path: str, **query: object) -> str:
    given = {name: value for name, value in query.items() if value}
    return f"{path}?{urlencode(given)}" if given else path


def keeping_view(path: str, given: Mapping[str, object], **more: object) -> str:
    """The queue's filters go along with a person, so that they come back to the same view."""
    return with_query(path, **{name: given.get(name) for name in _VIEW} | more)


def _spelled(short_age: str) -> str:
    return f"{short_age[:-1]} {_UNITS[short_age[-1]]}"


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
_templates.globals |= {
    "effect_path": effect_path,
    "with_query": with_query,
    "keeping_view": keeping_view,
    "labels": labels.STATES,
    "headlines": labels.HEADLINES,
    "of_answer": labels.of_answer,
}
_templates.filters |= {"spelled": _spelled, "time": _time, "number": "{:,}".format}


def render(
    request: Request, /, template: str, status: int = 200, **context: object
) -> HTMLResponse:
    page = _templates.get_template(template).render({"visit": None, "notice": None, **context})
    if root := root_of(request):
        page = _BEFORE_OWN_PATH.sub(lambda opening: opening[0] + root, page)
    return HTMLResponse(page, status)
