"""Each command imports its work late: that needs the extra `postgres`, and `--help` does not."""

import functools
import re
from collections.abc import Callable
from contextlib import closing
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any

import click

from kubeffect.api.base import is_namespace
from kubeffect.api.times import format_time
from kubeffect.cli.lookup import find_effect
from kubeffect.cli.options import (
    Command,
    duration,
    namespace_option,
    operator_timeout_option,
    stacked,
    user_options,
)
from kubeffect.cli.output import (
    TablePrinter,
    counted,
    hint,
    output_option,
    print_data,
    print_name,
    printable_message,
    say,
    warn,
)
from kubeffect.engine.context import LedgerContext
from kubeffect.store.target import DATABASE_VARIABLE, Target
from kubeffect.store_admin import SET_THE_URL, open_store

if TYPE_CHECKING:
    from kubeffect.store_admin import PostgresStore
    from kubeffect.store_admin.shared import Moved


_URL_OR_ITS_FLAG = re.compile(r"://|password\s*=|^--(database|db|dsn|url)")


class _StoreCommand(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        has_url = any(map(_URL_OR_ITS_FLAG.search, args))
        try:
            return super().parse_args(ctx, args)
        except click.UsageError as error:
            # Click would quote the URL, with its password.
            why = SET_THE_URL if has_url else error.format_message()
            raise click.UsageError(f"{why}\n{self.epilog}", ctx) from None


@click.group()
def store() -> None:
    """Keep a namespace's records in PostgreSQL.

    Each command reads the database's URL from KUBEFFECT_DATABASE_URL. All but status and mirror
    need that of the schema's owner.
    """


def _command(example: str) -> Callable[[Command], click.Command]:
    return store.command(cls=_StoreCommand, epilog=f"Example: kubeffect store {example}")


def _store_options(command: Command) -> Command:
    """The cluster's flags and the URL, passed to the command as `rows`, and `-n`."""

    @user_options
    @namespace_option
    @functools.wraps(command)
    def with_store(target: Target, **options: Any) -> None:
        rows = open_store(target)
        with closing(rows.database):
            command(rows=rows, **options)

    return with_store


_all_option = click.option(
    "--all-namespaces", "-A", "everywhere", is_flag=True, help="Every namespace."
)
_move_options = stacked(
    click.option(
        "--timeout",
        metavar="DURATION",
        default="5m",
        show_default=True,
        type=lambda text: duration(text).total_seconds(),
        help="How long to wait for attempts that have not reported.",
    ),
    click.option(
        "--abandon",
        is_flag=True,
        help="Move an attempt whose lease has lapsed as a doubt, though its worker may live.",
    ),
    _store_options,
)


def _tell(message: str) -> None:
    say(printable_message(message))


@_command("init")
@click.option(
    "--lossless-failover/--no-lossless-failover",
    default=None,
    help="Whether the operator resumes by itself after a failover. It needs synchronous "
    "replication. Default: as it was, and at first no.",
)
@_store_options
def init(rows: "PostgresStore", namespace: str | None, lossless_failover: bool | None) -> None:
    """Create the schema, or migrate it. It is safe to repeat."""
    from kubeffect.store_admin import setup

    was = setup.init(rows.database, lossless_failover=lossless_failover)
    if was >= setup.REVISION:
        _tell(f"The schema is at revision {was} already.")
    else:
        _tell(f"{'Migrated' if was else 'Created'} the schema, at revision {setup.REVISION}.")
    if lossless_failover is not None:
        who = "the operator resumes by itself" if lossless_failover else "a person must resume"
        _tell(f"After a failover, {who}.")
    if not was:
        _tell("Next, `store grant` a role to the operator and to the workers, and `store enable`.")


@_command("grant shop_worker -n shop --job executor --user shop-worker")
@click.argument("role")
@click.option("--user", metavar="NAME", help="Its name in the cluster, under which it writes.")
@click.option(
    "--service-account",
    metavar="[NAMESPACE:]NAME",
    help="Short for --user system:serviceaccount:NAMESPACE:NAME.",
)
@click.option(
    "--job",
    "jobs",
    metavar="JOB",
    multiple=True,
    default=["executor"],
    show_default=True,
    help="viewer, executor, settler, restorer or operator. Can be repeated.",
)
@_all_option
@_store_options
def grant(
    rows: "PostgresStore",
    namespace: str | None,
    everywhere: bool,
    role: str,
    user: str | None,
    service_account: str | None,
    jobs: tuple[str, ...],
) -> None:
    """Let the PostgreSQL role ROLE work in a namespace. The jobs replace its others there."""
    from kubeffect.store_admin import setup

    scope = "*" if everywhere else namespace or rows.cluster.default_namespace
    if service_account is not None:
        if user is not None:
            raise click.UsageError("Give --user or --service-account, not both.")
        user = _account_user(service_account, scope)
    user = setup.grant(rows.database, role, scope, user, jobs)
    _tell(f"{role} is {', '.join(dict.fromkeys(jobs))} in {setup.described(scope)}, as {user}.")


def _account_user(account: str, scope: str) -> str:
    home, _, name = account.removeprefix("system:serviceaccount:").rpartition(":")
    if not (is_namespace(home or scope) and all(map(is_namespace, name.split(".")))):
        raise click.UsageError("Write --service-account as NAMESPACE:NAME, or as NAME with -n.")
    return f"system:serviceaccount:{home or scope}:{name}"


@_command("revoke shop_worker -n shop")
@click.argument("role")
@_all_option
@_store_options
def revoke(rows: "PostgresStore", namespace: str | None, everywhere: bool, role: str) -> None:
    """Take ROLE's jobs in a namespace away, at once. Its calls under way can no longer report."""
    from kubeffect.store_admin import setup

    scope = "*" if everywhere else namespace or rows.cluster.default_namespace
    lost = setup.revoke(rows.database, role, scope)
    _tell(f"{role} has lost its grant in {', '.join(map(setup.described, lost))}.")


@_command("enable -n shop")
@click.option(
    "--replace-database",
    is_flag=True,
    help="The database that kept it is lost for good. This one opens stopped, until you resume.",
)
@_move_options
def enable(rows: "PostgresStore", namespace: str | None, **options: Any) -> None:
    """Move a namespace's Effects into the database. It is safe to repeat.

    No call starts there while it runs. Afterwards a worker without the database's URL is refused.
    """
    from kubeffect.store_admin.enable import enable
    from kubeffect.store_admin.status import of_namespace, why_stopped

    namespace = namespace or rows.cluster.default_namespace
    result = enable(rows, namespace, say=warn, **options)
    _summarise(result, namespace, "the database")
    if result.is_stopped:
        why = why_stopped(of_namespace(rows.database, namespace))
        raise click.ClickException(f"{why}\nNext: {hint(namespace, 'store', 'resume')}")
    _tell(
        f"The database keeps {namespace}. Its workers need {DATABASE_VARIABLE}, and the operator "
        "needs the database's Secret. List the namespace in the chart's postgres.namespaces."
    )


@_command("disable -n shop")
@click.option(
    "--max-effects",
    metavar="COUNT",
    type=click.IntRange(0, 10**9),
    default=100_000,
    show_default=True,
    help="Refuse if there are more rows than this, which etcd must hold.",
)
@_move_options
def disable(rows: "PostgresStore", namespace: str | None, **options: Any) -> None:
    """Move a namespace's rows back into the cluster. It is safe to repeat.

    No call starts there while it runs. Afterwards a worker with the database's URL is refused.
    """
    from kubeffect.store_admin.disable import disable

    namespace = namespace or rows.cluster.default_namespace
    result = disable(rows, namespace, say=warn, **options)
    _summarise(result, namespace, "the cluster")
    _tell(f"The cluster keeps {namespace}. Its workers run without {DATABASE_VARIABLE}.")
    if result.is_listed_by_chart:
        _tell(
            f"No call runs there yet: take {namespace} out of the chart's postgres.namespaces, and "
            "upgrade the release."
        )


def _summarise(result: "Moved", namespace: str, where: str) -> None:
    _tell(f"Moved {counted(result.moved, 'Effect')} into {where}.")
    if result.conflicts:
        _tell(f"Both had {counted(result.conflicts, 'key')} and disagreed. Each is now a Conflict.")
        say(f"Next: {hint(namespace, 'list')}")


@_command("resume -n shop")
@click.option(
    "--accept-loss", is_flag=True, help="Resume with no seed, so that a lost call may run again."
)
@_store_options
def resume(rows: "PostgresStore", namespace: str | None, accept_loss: bool) -> None:
    """Let calls run again after a failover or a restore. Seed the provider's records first."""
    from kubeffect.store_admin.resume import resume

    namespace = namespace or rows.cluster.default_namespace
    result = resume(rows, namespace, accept_loss=accept_loss, say=_tell)
    if result.unapproved:
        requests = counted(result.unapproved, "request")
        _tell(f"Dropped the approvals of {requests}, since they may have been used already.")
    _tell(
        f"Calls run again in {namespace}." if result.was_stopped else f"{namespace} is not stopped."
    )


@_command("status -n shop")
@output_option("json", "yaml")
@_all_option
@_store_options
def status(
    rows: "PostgresStore", namespace: str | None, everywhere: bool, output: str | None
) -> None:
    """Say whether calls can run on the database. Exits with 1 if they cannot.

    Without -n it shows every namespace in which the URL's role has a grant.
    """
    from kubeffect.store_admin.status import status

    report = status(rows, None if everywhere else namespace)
    if output:
        print_data(report.model_dump(mode="json"), output)
    else:
        failover = ", lossless failover" if report.lossless_failover else ""
        _tell(
            f"Ledger {report.ledger}: schema {report.schema_version}, PostgreSQL "
            f"{report.server_version}{failover}. "
            f"The role {report.role} is {report.user or 'nobody'}."
        )
        TablePrinter().print(
            {
                "NAMESPACE": each.name,
                "PHASE": "Stopped" if each.stop_cause and each.phase == "Open" else each.phase,
                "ROWS": "-" if each.rows is None else f"{each.rows:,}",
                "HEARTBEAT": _time(each.heartbeat_at),
                "POLICIES EXPIRE": _time(each.policies_expire_at),
                "JOBS": ",".join(each.jobs),
            }
            for each in report.namespaces
        )
        for kind, messages in (("Warning", report.warnings), ("Problem", report.problems)):
            for message in messages:
                _tell(f"{kind}: {message}")
    if report.problems:
        raise SystemExit(1)


def _time(moment: datetime | None) -> str:
    return format_time(moment.replace(microsecond=0)) if moment else "-"


@_command("mirror refund:42 -n shop")
@click.argument("key_or_name", metavar="KEY|NAME")
@click.option(
    "--keep",
    metavar="DURATION",
    default="10m",
    show_default=True,
    type=duration,
    help="For about how long it stays, if it needs nobody. At most 1h.",
)
@operator_timeout_option("30s")
@user_options
@namespace_option
def mirror(
    target: Target, namespace: str | None, key_or_name: str, keep: timedelta, timeout: float
) -> None:
    """Show any row as an Effect, for kubectl to read or patch. Prints its name."""
    rows = open_store(target)
    from kubeffect.store_admin.mirror import LONGEST_KEPT, mirror

    if keep > LONGEST_KEPT:
        raise click.UsageError("--keep may be at most 1h.")
    ledger = LedgerContext(target, namespace, store=rows)
    with ledger.explained(role="kubeffect-viewer"):
        print_name(mirror(rows, find_effect(ledger, key_or_name), keep, timeout).metadata.name)
