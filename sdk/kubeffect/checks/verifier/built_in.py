"""A built-in kind, run by the code that its Job runs, with each step shown."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from kubeffect import signals
from kubeffect.api.observation import Binding
from kubeffect.api.verifier import VOLUME_VARIABLE, VerifierSpec, secret_references
from kubeffect.checks.verifier.inputs import PodInputs
from kubeffect.checks.verifier.transcript import Transcript
from kubeffect.core.verification.judge import Page, compact_json
from kubeffect.core.verification.verdicts import pack, unpack
from kubeffect.engine import threads
from kubeffect_verifiers.sources import Steps, observe


def run(spec: VerifierSpec, binding: Binding, inputs: PodInputs, scratch: Path) -> str:
    """Returns its answer, as JSON."""
    for variable, reference in {r.variable: r for r in secret_references(spec)}.items():
        os.environ[variable] = inputs.secret(reference)
    if spec.file:
        os.environ[VOLUME_VARIABLE] = str(inputs.volume(spec.file.volume, scratch / "volume"))
    cluster = None
    if spec.kubernetes:
        client, namespace = inputs.client, inputs.namespace
        cluster = replace(client.config, namespace=namespace)
        account = f"system:serviceaccount:{namespace}:{spec.kubernetes.service_account_name}"
        inputs.transcript.say(
            f"It reads with your credentials. A Job reads as {account}: see --as."
        )
    reads_secrets = (spec.file and spec.file.volume.secret) or (
        spec.kubernetes and spec.kubernetes.resource == "secrets"
    )
    steps = _StepLogger(inputs.transcript, shows_data=not reads_secrets)
    verdicts = signals.result_of(threads.offload(lambda: observe(spec, [binding], cluster, steps)))
    if verdicts.retry_after:
        inputs.transcript.say(f"The provider wants no request for {verdicts.retry_after:.0f}s.")
    # As the operator gets it, so that a result which is too large is left out here too.
    received = unpack(pack(verdicts, is_alone=True).decode(), [binding])
    assert received is not None
    return compact_json(received.answers[0].to_dict()).decode()


class _StepLogger(Steps):
    def __init__(self, transcript: Transcript, *, shows_data: bool) -> None:
        self._transcript = transcript
        self._shows_data = shows_data
        self._records = 0

    def pages(self, pages: Iterable[Page]) -> Iterator[Page]:
        for number, page in enumerate(pages, 1):
            self._transcript.say(f"Page {number}: {len(page.records)} to judge")
            if not page.records and page.body is not None:
                self._show("  body", page.body)
            for doubt in filter(None, (page.partial, page.unproved)):
                self._transcript.say(f"  not known to be whole: {doubt}")
            yield page

    def answered(self, field: str, value: object) -> None:
        if field == "record":
            self._records += 1
            self._show(f"  record {self._records}", value)
        elif field == "resembles":
            self._show("Not selected, but resembles the call", value)
        else:
            is_of_record = field in ("select", "pending", "match")
            self._show(f"    {field}" if is_of_record else field, value)

    def _show(self, label: str, value: object) -> None:
        self._transcript.show(
            label, value if self._shows_data or isinstance(value, bool) else "<secret>"
        )
