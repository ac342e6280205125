"""Gives the checker one file of the journal at a time, with the records of its keys."""

import json
import multiprocessing
import os
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict, dataclass
from pathlib import Path

from chaos import checker, journal
from chaos.checker import Surroundings
from chaos.figures import routine_figures
from chaos.logs import Record
from chaos.summary import Summary
from kubeffect.api.base import Json
from kubeffect.api.effect import Effect

_CASES_KEPT_FOR_A_FILE = 50
_MOST_PROCESSES = 4


@dataclass(frozen=True)
class Audit:
    """Other processes get a copy of it."""

    ledger: Callable[[str], Iterable[Json]]
    """The Effects whose keys begin with that."""
    surroundings: Surroundings
    cases: Path
    """Gets all that is known of a key that breaks a rule."""

    def of_all(self, files: list[Path]) -> Summary:
        if len(files) <= 1:
            return sum(map(self.of, files), Summary())
        processes = min(os.cpu_count() or 1, _MOST_PROCESSES)
        with ProcessPoolExecutor(processes, multiprocessing.get_context("spawn")) as pool:
            return sum(pool.map(self.of, files), Summary())

    def of(self, file: Path) -> Summary:
        logs: defaultdict[str, list[Record]] = defaultdict(list)
        for record in journal.read(file):
            logs[record.key].append(record)
        routine: Counter[str] = Counter()
        stored, count = {}, 0
        for effect in self.ledger(file.stem):
            key, count = effect["spec"]["key"], count + 1
            if figures := routine_figures(logs[key], effect):
                routine.update(figures)
                del logs[key]
            else:
                stored[key] = effect
        figures_of_the_rest, violations = checker.check_records(
            (record for records in logs.values() for record in records),
            map(Effect.model_validate, stored.values()),
            self.surroundings,
        )
        for key in list(dict.fromkeys(each.key for each in violations))[:_CASES_KEPT_FOR_A_FILE]:
            case = {
                "violations": [asdict(each) for each in violations if each.key == key],
                "logs": [{"kind": type(each).__name__, **asdict(each)} for each in logs[key]],
                "effect": stored.get(key),
            }
            self.cases.mkdir(exist_ok=True)
            (self.cases / f"{key}.json").write_text(json.dumps(case, indent=1))
        routine["records"] = count
        return Summary(figures_of_the_rest, violations=violations) + Summary(routine)
