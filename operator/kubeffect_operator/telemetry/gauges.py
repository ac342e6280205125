"""What the cluster holds. Every replica reports the same, and leaves out what it does not know."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime
from itertools import chain

from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from kubeffect.api.policy import EffectPolicy
from kubeffect.core.diagnostics.readiness import pause_in_force
from kubeffect.store.errors import StoreError
from kubeffect.store.kubernetes.store import KubernetesStore
from kubeffect_operator.indexes import Indexes, Item
from kubeffect_operator.settings import Settings
from kubeffect_operator.telemetry import metrics
from kubeffect_operator.telemetry.logs import cause, log
from kubeffect_operator.telemetry.metrics import MAX_NAMESPACES, OTHER

MAX_NAMES = 20
_LABELS = ("namespace", "action", "reason")

PausedPolicy = tuple[str, str, str]
"""Its namespace, its name, and why it refuses new attempts."""


class _Names:
    """Bounds the series: the first namespaces, and the first names in each, keep their own."""

    def __init__(self) -> None:
        self._kept: dict[str, set[str]] = {}

    def labels(self, namespace: str, name: str) -> tuple[str, str]:
        if namespace not in self._kept and len(self._kept) >= MAX_NAMESPACES:
            return OTHER, OTHER
        names = self._kept.setdefault(namespace, set())
        if len(names) < MAX_NAMES:
            names.add(name)
        return namespace, name if name in names else OTHER


def grouped(items: Iterable[Item]) -> dict[tuple[str, str, str], list[datetime]]:
    """The times under each set of labels, oldest first. The oldest keep their names."""
    names, groups = _Names(), defaultdict(list)
    for item in sorted(items, key=lambda item: (item.since, item.namespace, item.action)):
        groups[*names.labels(item.namespace, item.action), item.reason].append(item.since)
    return groups


def counted(paused: Iterable[PausedPolicy]) -> Counter[tuple[str, str, str]]:
    """How many have each set of labels. Sorted, so that every replica names the same."""
    names = _Names()
    return Counter((*names.labels(ns, name), reason) for ns, name, reason in sorted(paused))


def observing(policies: Iterable[EffectPolicy]) -> Counter[tuple[str, str]]:
    """Zero for one that enforces. Those that observe are the first to keep their names."""
    names, counts = _Names(), Counter[tuple[str, str]]()
    found = ((not p.spec.observes, p.metadata.namespace, p.metadata.name) for p in policies)
    for enforces, namespace, name in sorted(found):
        counts[names.labels(namespace, name)] += not enforces
    return counts


@dataclass(eq=False)
class GaugeCollector(Collector):
    store: KubernetesStore
    settings: Settings
    indexes: Indexes
    policies: dict[str, list[EffectPolicy]]
    """By namespace. Another thread writes it."""
    _stored: int | None = None

    def collect(self) -> Iterator[GaugeMetricFamily]:
        yield from self._backlog(
            self.indexes.attention.items(),
            _gauge("effects_needing_attention", "Effects that need attention."),
            _gauge("oldest_attention_age_seconds", "How long the oldest of them has needed it."),
        )
        yield from self._backlog(
            self.indexes.ready(self.policies.copy()),
            _gauge("effects_ready", "Ready work that no application has acknowledged."),
            _gauge("oldest_ready_age_seconds", "How long the oldest of it has been ready."),
        )
        policies = list(chain(*self.policies.copy().values()))
        yield from (_paused(policies), _observing(policies))
        if (stored := self._stored) is not None:
            yield GaugeMetricFamily("kubeffect_effects_stored", "Effects in any state.", stored)
        yield GaugeMetricFamily(
            "kubeffect_effects_capacity",
            "How many Effects the cluster was sized for.",
            self.settings.capacity,
        )

    def _backlog(
        self, items: list[Item], count: GaugeMetricFamily, age: GaugeMetricFamily
    ) -> Iterator[GaugeMetricFamily]:
        now = self.store.now()
        for labels, times in grouped(items).items():
            metrics.admit(labels[0])  # Its verifications and resolutions are about to begin.
            count.add_metric(labels, len(times))
            age.add_metric(labels, max((now - times[0]).total_seconds(), 0))
        yield from (count, age)

    def count(self, _: None) -> float:
        """Counts the stored Effects, and returns the seconds until that is due again."""
        try:
            counts = [self.store.count(scope) for scope in self.settings.scopes]
            self._stored = None if None in counts else sum(filter(None, counts))
        except StoreError as error:
            self._stored = None
            log.warning("Counting Effects: %s", cause(error))
        return self.settings.poll_seconds


def _gauge(name: str, text: str) -> GaugeMetricFamily:
    return GaugeMetricFamily(f"kubeffect_{name}", text, labels=_LABELS)


def _paused(policies: list[EffectPolicy]) -> GaugeMetricFamily:
    gauge = GaugeMetricFamily(
        "kubeffect_policies_paused",
        "Policies that refuse new attempts.",
        labels=("namespace", "policy", "reason"),
    )
    pauses = ((policy.metadata, pause_in_force(policy)) for policy in policies)
    paused = ((meta.namespace, meta.name, pause.reason) for meta, pause in pauses if pause)
    for labels, number in counted(paused).items():
        gauge.add_metric(labels, number)
    return gauge


def _observing(policies: list[EffectPolicy]) -> GaugeMetricFamily:
    gauge = GaugeMetricFamily(
        "kubeffect_policies_observing",
        "Policies under mode: Observe, which protect nothing.",
        labels=("namespace", "policy"),
    )
    for labels, number in observing(policies).items():
        gauge.add_metric(labels, number)
    return gauge
