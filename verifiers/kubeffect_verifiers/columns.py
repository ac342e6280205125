"""Which members of a file's records its verifier's expressions read, and how."""

from kubeffect.api.verifier import FileSource
from kubeffect.core.cel.values import COMPARISONS
from kubeffect.core.verification.expressions import OF_ATTEMPT, expression, expressions_of


class Columns:
    def __init__(self, source: FileSource) -> None:
        programs = {name: expression(name, text) for name, text in expressions_of(source).items()}
        self._trees = trees = {name: program.syntax for name, program in programs.items()}
        select, match = trees.get("select"), trees["match"]
        self.differ_by_attempt = not programs["records"].used.isdisjoint(OF_ATTEMPT)
        """Whether each check has records of its own."""
        self.needs_whole_body = (
            self.differ_by_attempt
            or not trees["records"].takes_each_item_of("body")
            or any("body" in each.used for name, each in programs.items() if name != "records")
        )
        self.selecting = select.members_named("record") if select else set()
        self.matching = match.members_named("record")
        beside_attempt = select and select.members_beside("record", OF_ATTEMPT)
        self.identifying = beside_attempt or self.selecting
        """Those that tell one call's record from another's."""

        self.record_is_row = not trees["records"].builds_a_map()
        """The rest are columns of CSV, and `records` may make maps of its own from those."""
        self.named = {
            name
            for field, tree in trees.items()
            for row in self._rows_in(field)
            for name in tree.members_named(row)
        }
        self.integers = self._given_to("int", "uint")
        self.numbers = self.integers | self._given_to("double")
        compared = match.members_given_to(COMPARISONS, self._rows_in("match"))
        self.compared = compared - self.numbers - self.selecting
        """Those that `match` compares as text."""

    def _rows_in(self, field: str) -> set[str]:
        """The variables that stand for a row."""
        return self._trees[field].items_of("body") | ({"record"} if self.record_is_row else set())

    def _given_to(self, *functions: str) -> set[str]:
        columns = set()
        for field, tree in self._trees.items():
            columns |= tree.members_given_to(functions, self._rows_in(field))
            members = tree.members_given_to(functions, ["record"])
            columns |= self._trees["records"].members_stored_as(members, self._rows_in("records"))
        return columns
