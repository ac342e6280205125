"""Any key or name: an Effect's, whatever its state, or a run's."""

from starlette.responses import Response

from kubeffect.api.effect import MAX_KEY_LENGTH, Effect
from kubeffect.api.run import EffectRun
from kubeffect.core.effects.transitions import known_state
from kubeffect.inbox.rendering import effect_path
from kubeffect.inbox.visit import Visit
from kubeffect.services import access, query
from kubeffect.services.feed import address
from kubeffect.store.mirrored import MirrorsOnly


def show(visit: Visit) -> Response:
    if not (scopes := visit.scopes()):
        return visit.render("namespace.html", section="lookup")
    text, ledger = visit.query("key"), visit.session.ledger
    effects: list[Effect] = []
    runs: list[EffectRun] = []
    unseen: set[str] = set()
    # A key may have spaces around it, but a paste more often adds them.
    spellings = [s for s in dict.fromkeys((text, text.strip())) if 0 < len(s) <= MAX_KEY_LENGTH]
    for scope in scopes if spellings else ():
        may_see_runs = access.may(ledger, "list", scope, EffectRun)
        for spelling in spellings:
            try:
                within = ledger.in_namespace(scope) if scope else ledger
                effects += query.named(within, spelling, everywhere=scope is None)
            except MirrorsOnly as error:
                unseen.update(error.namespaces)
            runs += query.runs_named(ledger, spelling, scope) if may_see_runs else []
    if len(effects) == 1 and not (runs or unseen):
        return visit.redirect(effect_path(*address(effects[0])))
    if len(runs) == 1 and not (effects or unseen):
        return visit.redirect(f"/runs/{runs[0].metadata.namespace}/{runs[0].metadata.name}")
    return visit.render(
        "lookup.html",
        text=text,
        effects=[(effect, known_state(effect, ledger.now())) for effect in effects],
        runs=runs,
        unseen=sorted(unseen),
        scopes=scopes,
    )
