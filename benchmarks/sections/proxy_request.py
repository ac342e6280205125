"""The proxy: the time that it adds to a request, beside a library call."""

from contextlib import ExitStack, closing

import kubeffect
from benchmarks import proxied
from benchmarks.database import NAMESPACE, Rows, server
from benchmarks.findings import Findings, ratio, spreads
from benchmarks.proxied import ACTION, ARGUMENTS, DONE, KEY, PASSED, PROTECTED, REPLAYED, Client
from benchmarks.rig import rig
from benchmarks.timing import Subject, interleave
from benchmarks.upstream import refund
from kubeffect.store.target import DATABASE_VARIABLE

CALL, ROW_CALL = "library call", "library call on PostgreSQL"
DIRECT = "direct request"
ADDED, REUSING = "added with an IP address", "added with reuseConnections"
REPLAY, PASSING = "added to a replay", "added to a pass-through"
NAMED, HTTPS = "added with a host name", "added with HTTPS"
HTTPS_REUSING = "added with HTTPS and reuseConnections"
ON_ROWS, ONE_CALLER = "added on PostgreSQL", "added on PostgreSQL, callers: one"

_ROUNDS = 1000


def measure(share: float) -> Findings:
    with ExitStack() as stack:
        bench, rows = stack.enter_context(rig()), Rows(stack.enter_context(server()))
        upstream = stack.enter_context(proxied.upstream())
        cluster = {"KUBECONFIG": str(bench.worker), "KUBEFFECT_NAMESPACE": NAMESPACE}
        database = cluster | {DATABASE_VARIABLE: rows.worker_url}
        trusting = cluster | {"SSL_CERT_FILE": str(upstream.certificate)}
        named, https = f"http://localhost:{upstream.port}", f"https://localhost:{upstream.tls_port}"

        def proxy(variables: dict[str, str], **settings: object) -> int:
            return int(stack.enter_context(proxied.proxy(upstream, variables, **settings)).port)

        def client(port: int, *expected: bytes, path: str = PROTECTED) -> Subject:
            return stack.enter_context(closing(Client(upstream, port, *expected, path=path))).post

        default = proxy(cluster)
        first, repeat = client(default, DONE), client(default, DONE, REPLAYED)
        first("repeated")
        through = {
            ADDED: first,
            REUSING: client(proxy(cluster, reuseConnections=True), DONE),
            NAMED: client(proxy(cluster, upstream=named), DONE),
            HTTPS: client(proxy(trusting, upstream=https), DONE),
            HTTPS_REUSING: client(proxy(trusting, upstream=https, reuseConnections=True), DONE),
            REPLAY: lambda _: repeat("repeated"),
            PASSING: client(default, path=PASSED),
            ON_ROWS: client(proxy(database), DONE),
            ONE_CALLER: client(proxy(database, callers="one"), DONE),
        }
        beside = {
            CALL: _call(kubeffect.Ledger(kubeconfig=bench.worker)),
            ROW_CALL: _call(rows.ledger()),
            DIRECT: client(upstream.port),
        }
        samples = interleave(through | beside, max(5, round(share * _ROUNDS)))
    for label in through:
        pairs = zip(samples[label], samples[DIRECT], strict=True)
        samples[label] = [whole - direct for whole, direct in pairs]
    figures = [
        ratio(samples, ADDED, CALL, at_most=1.3),
        ratio(samples, ADDED, CALL, percent=99),
        ratio(samples, REUSING, CALL, at_most=1.3),
        *(ratio(samples, label, CALL) for label in (NAMED, HTTPS, HTTPS_REUSING)),
        *(ratio(samples, label, CALL) for label in (REPLAY, PASSING)),
        *(ratio(samples, label, ROW_CALL) for label in (ON_ROWS, ONE_CALLER)),
    ]
    return Findings(spreads=spreads(samples), figures=figures)


def _call(ledger: kubeffect.Ledger) -> Subject:
    """It sends nothing, and stores what the upstream would have answered."""

    @ledger.protect(ACTION, key=KEY)
    def call(request_id: str, charge: str, amount: int) -> dict[str, object]:
        return refund(request_id)

    return lambda name: call(name, **ARGUMENTS)
