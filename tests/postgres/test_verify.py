"""`kubeffect verify` with a database URL."""

import secrets
from contextlib import closing

import pytest

from kubeffect.store.postgres import admin
from tests.cli.test_verify import ALL, VerifyRun, served_report
from tests.support.rows import LedgerDatabase


@pytest.fixture
def name():
    return f"v-{secrets.token_hex(4)}"


@pytest.fixture
def database(postgres, monkeypatch):
    with closing(LedgerDatabase(postgres)) as database:
        postgres.execute(f"ALTER ROLE {database.name} CREATEROLE")
        monkeypatch.setenv("KUBEFFECT_DATABASE_URL", database.url())
        yield database


def left_in(database):
    tables = ("records", "namespaces", "heartbeats", "policy_copies", "errands")
    queries = [f"SELECT 1 FROM kubeffect.{table}" for table in tables]
    queries += ["SELECT 1 FROM kubeffect.grants WHERE db_role <> session_user"]
    queries += ["SELECT 1 FROM pg_roles WHERE starts_with(rolname, 'kubeffect-verify')"]
    return [query for query in queries if database.execute(query)]


def report_with_operator(space, database, name):
    database.add_role(name)
    admin.grant(database.owner, name, "*", "operator", ["operator"])
    (secret := space.directory / "url").write_text(database.url(name))
    report = served_report(space, name, "--database-url-file", secret)
    database.execute("DELETE FROM kubeffect.grants WHERE db_role = %s", name)
    return report


@pytest.mark.slow
def test_every_promise_holds_on_rows_and_nothing_is_left(space, database, name):
    report = report_with_operator(space, database, name)

    assert (report.code, report.those("held")) == (0, ALL), report.rows
    assert not left_in(database)


@pytest.mark.slow
def test_an_owner_who_may_not_create_roles_checks_what_they_can(space, database, name):
    database.postgres.execute(f"ALTER ROLE {database.name} NOCREATEROLE")

    report = report_with_operator(space, database, name)

    assert (report.code, report.those("not checked")) == (0, {2, 5, 10}), report.rows
    assert "CREATEROLE" in report.why(2)


@pytest.mark.slow
def test_it_fails_when_the_databases_rules_are_removed(space, database, name):
    for function, body in (("broken_rule", "RETURN NULL"), ("need_rights", "RETURN")):
        ((head,),) = database.execute(
            "SELECT format('%%s(%%s) RETURNS %%s', oid::regproc, pg_get_function_arguments(oid),"
            " pg_get_function_result(oid)) FROM pg_proc WHERE proname = %s",
            function,
        )
        database.execute(
            f"CREATE OR REPLACE FUNCTION {head} LANGUAGE plpgsql AS 'BEGIN {body}; END'"
        )

    report = report_with_operator(space, database, name)

    assert (report.code, report.those("broken")) == (1, {4, 5, 9, 10}), report.rows
    assert report.why(10) == (
        "It accepts a state set by hand, a changed key, a resolution by a worker, "
        "a report on another's attempt."
    )


def test_a_role_that_is_not_the_owner_is_told_so(rows, name, monkeypatch):
    environment = rows.environment(None) | {"KUBEFFECT_DATABASE_URL": rows.url("executor")}
    monkeypatch.setattr(rows, "environment", lambda role: environment)

    report = VerifyRun(rows, name)

    assert (report.code, report.those("not checked")) == (1, ALL)
    assert "the URL of its owner" in report.why(1)


def test_a_namespace_that_only_the_database_knows_is_left_alone(space, database, name):
    admin.set_phase(database.owner, name, "Open")

    done = space.kubeffect("verify", "--scratch", name, check=False)

    assert (done.returncode, "give --scratch a new name" in done.stderr) == (1, True)
    assert database.owner.hello().phases == {name: "Open"}
