import click

from kubeffect.api.run import Profile
from kubeffect.cli.options import namespace_name
from kubeffect.cli.output import counted
from kubeffect.core.verification.profiles import NEEDED_STRENGTH

_paths = click.argument("paths", metavar="PATH...", nargs=-1, required=True)
_namespace = click.option(
    "--namespace",
    "-n",
    metavar="NAME",
    default="default",
    type=namespace_name,
    help="The namespace of the manifests that have none.",
)


@click.command()
@_paths
@_namespace
@click.option("--strict", is_flag=True, help="Fail on warnings too.")
def lint(paths: tuple[str, ...], namespace: str, strict: bool) -> None:
    """Check policies, verifiers and the proxy's files, without a cluster.

    A PATH is a file, a folder, or - for standard input. Exits with 1 if there is an error.
    """
    from kubeffect.lint import linter

    result = linter.lint(paths, namespace)
    errors, warnings = result.count("error"), result.count("warning")
    counts = f"{counted(errors, 'error')}, {counted(warnings, 'warning')}"
    checked = {"object": len(result.objects), "proxy file": len(result.proxies)}
    what = " and ".join(counted(count, noun) for noun, count in checked.items() if count)
    summary = f"Checked {what or '0 objects'}: {counts}."
    click.echo("\n".join([*result.lines(), summary]))
    if errors or (strict and warnings):
        raise SystemExit(1)


@click.command()
@_paths
@_namespace
@click.option(
    "--profile",
    required=True,
    type=click.Choice([profile.value for profile, needed in NEEDED_STRENGTH.items() if needed]),
    help="The profile that every action must meet.",
)
def certify(paths: tuple[str, ...], namespace: str, profile: str) -> None:
    """Check that every action is enforced, and has a verifier that is strong enough.

    A PATH is a file, a folder, or - for standard input. Exits with 2 on a failure.
    """
    from kubeffect.lint import linter

    result = linter.certify(paths, Profile(profile), namespace)
    for line in result.lines():
        click.echo(line)
    if errors := result.count("error"):
        click.echo(f"Not certified for {profile}: {counted(errors, 'error')}.")
        raise SystemExit(2)
    actions = {action for _, policy, _ in result.policies for action in policy.spec.actions}
    click.echo(f"Certified for {profile}: {counted(len(actions), 'action')}.")
