"""A policy's links, filled in for one Effect."""

from typing import NamedTuple

from kubeffect.api.effect import Effect
from kubeffect.api.policy import EffectPolicySpec
from kubeffect.core.verification.evidence import binding
from kubeffect.core.verification.judge import ReadError
from kubeffect.core.verification.templates import fill_url


class FilledLink(NamedTuple):
    title: str
    url: str | None
    """`None` if a value is missing. A search for the wrong thing would look like an absence."""
    why_not: str = ""


def links_of(effect: Effect, policy: EffectPolicySpec | None) -> list[FilledLink]:
    filled = []
    for link in (policy and policy.links) or ():
        try:
            filled.append(FilledLink(link.title, fill_url(link.url, binding(effect))))
        except ReadError as error:
            filled.append(FilledLink(link.title, None, str(error)))
    return filled
