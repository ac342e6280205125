"""The `kubeffect` command, which is also the kubectl plugin `kubectl effect`."""

import sys

import click

from kubeffect.cli.group import Commands, Sections

_SECTIONS: Sections = {
    "On call": {
        "list": ("list:list_", "List the Effects that need attention."),
        "show": ("show:show", "Show what is known of one, and what to run next."),
        "reconcile": ("reconcile:reconcile", "Ask the verifier what happened."),
        "resolve": ("resolve:resolve", "Say what happened, for one or for a file of them."),
        "approve": ("approve:approve", "Approve a request."),
        "deny": ("approve:deny", "Deny a request."),
        "inbox": ("inbox:inbox", "Serve a web page for people who have no kubectl."),
        "wait": ("wait:wait", "Wait for an outcome, and exit with its code."),
        "doctor": ("doctor:doctor", "Check that kubeffect works, and say how to mend it."),
    },
    "Finishing the work": {
        "evidence": ("evidence:evidence", "Settle doubts from a provider's file."),
        "acknowledge": ("ready:acknowledge", "Say that ready work has been taken up."),
    },
    "Policies and verifiers": {
        "lint": ("lint:lint", "Check them, without a cluster."),
        "certify": ("lint:certify", "Check that every action has a strong enough verifier."),
        "policy": ("policy:policy", "Ask what policy says to a call."),
        "verifier": ("verifier:verifier", "Test a verifier on this machine."),
    },
    "Adopting it": {
        "stats": ("stats:stats", "Count outcomes, and what enforcing would have stopped."),
        "seed": ("seed:seed", "Record work that was done before kubeffect."),
    },
    "Without code": {
        "exec": ("exec.command:exec_", "Protect a command."),
        "bundle": ("bundle:bundle", "Copy kubeffect for an image that has no Python."),
        "proxy": ("proxy:proxy", "Protect the HTTP requests of a program in any language."),
        "mcp": ("mcp:mcp", "Protect the tool calls of an MCP server."),
    },
    "Runs": {
        "run": ("run:run", "Run a program as one transaction, and report on it."),
        "resume": ("run:resume", "Go on with a run that stopped."),
        "report": ("report:report", "Write a run's report from the cluster."),
    },
    "The cluster": {
        "install": ("install:install", "Apply the CRDs, the admission policy and the roles."),
        "operator": ("operator:operator", "Run the operator."),
        "verify": ("verify:verify", "Try the ten promises, in a scratch namespace."),
        "export": ("export:export", "Write a backup of Effects."),
        "import": ("import_:import_", "Restore a backup."),
        "store": ("store:store", "Keep a namespace's records in PostgreSQL."),
    },
    "This machine": {
        "demo": ("demo:demo", "Lose a reply, kill a worker, and settle both."),
        "up": ("local:up", "Start a local cluster."),
        "down": ("local:down", "Stop the local cluster, and keep its data."),
        "completion": ("completion:completion", "Print a shell's completion script."),
    },
}


@click.group(
    cls=Commands, sections=_SECTIONS, context_settings={"help_option_names": ["--help", "-h"]}
)
@click.version_option(package_name="kubeffect")
def main() -> None:
    """Keep a record of each outside call, and never retry one whose outcome is unknown."""


def kubectl_plugin() -> None:
    main(prog_name="kubectl effect")


def kubectl_completion() -> None:
    from kubeffect.cli.completion import answer_kubectl

    answer_kubectl(main, sys.argv[1:])
