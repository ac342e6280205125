"""The database's schema. Tables change by numbered migrations, and all else is made afresh."""

from importlib.resources import files
from importlib.resources.abc import Traversable

from kubeffect.api.effect import MAX_REQUEST_LENGTH
from kubeffect.core.effects.history import LISTED_ATTEMPTS
from kubeffect.core.effects.transitions import MOVES
from kubeffect.store.postgres import packing, shape

VERSION = 1
"""A library needs exactly its own. It is raised only when an older one could no longer work."""
REVISION = 2
"""Raised by any change to the SQL. A library needs its own, or a later one."""

_SQL = files(__package__) / "sql"
_ROUTINES = (
    "access",
    "rows",
    "rules",
    "writes",
    "first_call",
    "reads",
    "operator",
    "table",
    "privileges",
)

DROP_ROUTINES = """DO $$
DECLARE
    routine regprocedure;
BEGIN
    DROP VIEW IF EXISTS kubeffect.effects;
    FOR routine IN SELECT oid FROM pg_proc WHERE pronamespace = 'kubeffect'::regnamespace LOOP
        EXECUTE format('DROP FUNCTION %s', routine);
    END LOOP;
    DROP TYPE IF EXISTS kubeffect.access;
END $$"""


def upgrade(revision: int) -> list[str]:
    """The scripts for a database that has that revision, which is 0 if it has no schema."""
    if revision >= REVISION:
        return []
    stamp = f"UPDATE kubeffect.ledger SET schema_version = {VERSION}, revision = {REVISION}"
    return [DROP_ROUTINES, *migrations(revision), routines(), stamp]


def migrations(after: int) -> list[str]:
    """A file's name begins with the revision that brought it."""
    found: list[Traversable] = sorted((_SQL / "migrations").iterdir(), key=lambda file: file.name)
    return [file.read_text("utf-8") for file in found if int(file.name[:3]) > after]


def routines() -> str:
    written = ((_SQL / f"{name}.sql").read_text("utf-8") for name in _ROUTINES)
    return "\n".join((packing.functions(), shape.functions(), _from_the_core(), *written))


def _from_the_core() -> str:
    moves = ", ".join(
        f"('{old}', '{new}', '{source}')"
        for (old, new), sources in MOVES.items()
        for source in sources
    )
    return f"""
CREATE FUNCTION kubeffect.is_move(was text, state text, source text) RETURNS boolean
LANGUAGE sql IMMUTABLE AS $$ SELECT (was, state, source) IN ({moves}) $$;
CREATE FUNCTION kubeffect.listed_attempts() RETURNS integer
LANGUAGE sql IMMUTABLE AS $$ SELECT {LISTED_ATTEMPTS} $$;
CREATE FUNCTION kubeffect.max_request_length() RETURNS integer
LANGUAGE sql IMMUTABLE AS $$ SELECT {MAX_REQUEST_LENGTH} $$;
"""
