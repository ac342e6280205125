"""Redraws docs/on-call.svg from what `list` and `show` print, and then docs/inbox.png."""

import os
import pty
import re
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from functools import partial
from pathlib import Path
from xml.sax.saxutils import escape

import kubeffect
from kubeffect.local.cluster import LocalCluster
from tools import inbox_picture

PICTURE = Path(__file__).parents[1] / "docs" / "on-call.svg"

_POLICY = """
apiVersion: kubeffect.io/v1alpha1
kind: EffectPolicy
metadata: {name: shop}
spec:
  actions: ["*"]
  record: [order, amount]
  lease: 5s
  rules: [{when: "args.amount > 50000", decision: RequireApproval}, {decision: Allow}]
"""
_WORKER = """
import os, socket, sys, kubeffect

socket.gethostname = lambda: "worker-6d9f7-x2k4p"  # As in a pod.
action, order, amount, fate = sys.argv[1:]

@kubeffect.protect(action, key=action.partition(".")[2] + ":{order}")
def call(order, amount):
    if fate == "dies":
        os._exit(1)
    raise TimeoutError

call(order, int(amount))
"""
_CALLS = (
    ("stripe.refund", "1041", "4200", "dies"),
    ("stripe.refund", "1042", "1999", "times out"),
    ("mail.receipt", "1042", "1999", "times out"),
    ("stripe.refund", "1043", "90000", "waits"),
)
_COLOURS = {"31": "#ff7b72", "32": "#7ee787", "33": "#f2cc60", "34": "#79c0ff", "35": "#d2a8ff"}
_COLUMN, _LINE, _MARGIN = 7.8, 18, 16


def _environment(cluster: LocalCluster) -> dict[str, str]:
    return {
        "KUBECONFIG": str(cluster.kubeconfig),
        "KUBECACHEDIR": str(cluster.directory / "cache"),
        "PATH": f"{cluster.kubectl.parent}{os.pathsep}{os.defpath}",
    }


def _kubectl(cluster: LocalCluster, words: str, stdin: str = "") -> None:
    command = [str(cluster.kubectl), *words.split()]
    subprocess.run(command, input=stdin, text=True, env=_environment(cluster), check=True)


def _open_shop(cluster: LocalCluster) -> kubeffect.Ledger:
    """Gives a worker's ledger, once each of the calls needs a person."""
    kubectl = partial(_kubectl, cluster)
    kubectl("create namespace shop")
    kubectl("config set-context --current --namespace shop")
    kubectl("create serviceaccount worker")
    kubectl("create rolebinding w --clusterrole=kubeffect-executor --serviceaccount=shop:worker")
    kubectl("apply -f -", _POLICY)
    worker = cluster.directory / "worker.kubeconfig"
    cluster.control_plane.kubeconfig_for("shop", "worker", worker)
    for call in _CALLS:
        subprocess.run(
            [sys.executable, "-c", _WORKER, *call],
            env={"KUBECONFIG": str(worker), "KUBEFFECT_NAMESPACE": "shop"},
            stderr=subprocess.DEVNULL,
        )
    ledger = kubeffect.Ledger(kubeconfig=worker, namespace="shop")
    ledger.wait("refund:1041")
    time.sleep(5)  # Or every age would be nought.
    if len(ledger.list(needs_attention=True)) != len(_CALLS):
        raise SystemExit("Not every call left an Effect that needs attention.")
    return ledger


def _transcript(environment: dict[str, str]) -> list[str]:
    lines = []
    for command in ("kubectl effect list", "kubectl effect show refund:1041"):
        lines += [f"\x1b[32m$\x1b[0m \x1b[1m{command}\x1b[0m"]
        lines += [*_on_a_terminal(command.split(), environment).splitlines(), ""]
    return lines[:-1]


def _on_a_terminal(command: list[str], environment: dict[str, str]) -> str:
    screen, terminal = pty.openpty()
    printed = b""
    with subprocess.Popen(command, stdout=terminal, env=environment) as process:
        os.close(terminal)
        with suppress(OSError):  # Linux ends a terminal's output with an error.
            while chunk := os.read(screen, 4096):
                printed += chunk
    os.close(screen)
    if process.returncode:
        raise SystemExit(f"{' '.join(command)} failed.")
    return printed.decode()


def _svg(lines: list[str]) -> str:
    """Each run of words is placed at its own column, so the layout holds in any font."""
    texts, widest = [], 0
    for row, line in enumerate(lines, 1):
        column, style = 0, ""
        for code, text in re.findall(r"\x1b\[(\d+)m|([^\x1b]+)", line):
            if code:
                fill = f' fill="{_COLOURS[code]}"' if code in _COLOURS else ""
                style = ' font-weight="bold"' if code == "1" else fill
            for words in re.finditer(r"\S+( \S+)*", text):
                x, y = _MARGIN + (column + words.start()) * _COLUMN, _MARGIN + row * _LINE - 4
                texts.append(f'<text x="{x:.1f}" y="{y}"{style}>{escape(words[0])}</text>')
            column += len(text)
        widest = max(widest, column)
    width, height = round(widest * _COLUMN) + 2 * _MARGIN, len(lines) * _LINE + 2 * _MARGIN
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
            f'viewBox="0 0 {width} {height}">',
            f'<rect width="{width}" height="{height}" rx="8" fill="#0d1117"/>',
            '<g font-family="DejaVu Sans Mono, Menlo, monospace" font-size="13" fill="#e6edf3">',
            *texts,
            "</g>\n</svg>\n",
        ]
    )


def main() -> None:
    with tempfile.TemporaryDirectory() as directory:
        cluster = LocalCluster(Path(directory) / "cluster")
        try:
            cluster.up()
            ledger, environment = _open_shop(cluster), _environment(cluster)
            PICTURE.write_text(_svg(_transcript(environment)))
            inbox_picture.draw(ledger, partial(_kubectl, cluster), environment, Path(directory))
        finally:
            cluster.down()


if __name__ == "__main__":
    main()
