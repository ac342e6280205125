"""From a verifier's spec to its answers. A kind's client is imported only for it."""

from collections import defaultdict
from collections.abc import Generator, Iterable, Sequence
from contextlib import closing
from typing import TYPE_CHECKING, Protocol

from kubeffect.api.observation import Binding, Observation
from kubeffect.api.verifier import Criteria, FileSource, VerifierSpec
from kubeffect.core.verification.expressions import sources_of
from kubeffect.core.verification.judge import Page, ReadError, cause_of, judge, unknown
from kubeffect.core.verification.source_validation import source_errors
from kubeffect.core.verification.templates import fill
from kubeffect.core.verification.verdicts import Verdicts
from kubeffect_verifiers.excerpts import one_at_a_time
from kubeffect_verifiers.job import Concurrency, Job
from kubeffect_verifiers.reading import Reading

if TYPE_CHECKING:
    from kubeffect.store.kubernetes.config import ClientConfig


class Reader(Protocol):
    """A kind that reads over the network. It holds what the checks share, and no reply."""

    criteria: Criteria
    concurrency: Concurrency

    def pages(self, binding: Binding, reading: Reading) -> Generator[Page, None, None]: ...

    def close(self) -> None: ...


class Steps:
    """Is shown each step of a read. A Job shows them to nobody."""

    def pages(self, pages: Iterable[Page]) -> Iterable[Page]:
        return pages

    def answered(self, field: str, value: object) -> None:
        pass


def observe(
    spec: VerifierSpec,
    bindings: Sequence[Binding],
    cluster: "ClientConfig | None" = None,
    steps: Steps | None = None,
) -> Verdicts:
    job, steps = Job(spec, bindings), steps or Steps()
    try:
        # A verifier that is not Ready can still be run, and a wrong read would look like absence.
        for path, source in sources_of(spec).items():
            for diagnostic in source_errors(path, source):
                raise ReadError(str(diagnostic))
        if spec.file:
            return _observe_files(job, spec.file, bindings, steps)
        reader = _reader(spec, cluster)
    except Exception as error:
        return all_unknown(bindings, cause_of(error))

    def read(group: list[Binding], reading: Reading) -> Iterable[tuple[int, Observation]]:
        (binding,) = group
        with closing(reader.pages(binding, reading)) as fetched:
            pages = steps.pages(one_at_a_time(fetched, reading.memory))
            return [(0, judge(reader.criteria, binding, pages, steps.answered))]

    with closing(reader):
        return job.run([[check] for check in range(len(bindings))], read, reader.concurrency)


def all_unknown(bindings: Sequence[Binding], why: str) -> Verdicts:
    return Verdicts({n: unknown(binding.attempt_id, why) for n, binding in enumerate(bindings)})


def _reader(spec: VerifierSpec, cluster: "ClientConfig | None") -> Reader:
    if spec.http:
        from kubeffect_verifiers.http_source import HttpReader

        return HttpReader(spec.http)
    if spec.postgres:
        from kubeffect_verifiers.postgres_source import PostgresReader

        return PostgresReader(spec.postgres, spec.timeout)
    if spec.kubernetes:
        from kubeffect_verifiers.kubernetes_source import KubernetesReader

        return KubernetesReader(spec.kubernetes, cluster)
    if spec.s3:
        from kubeffect_verifiers.s3_source import S3Reader

        return S3Reader(spec.s3)
    raise ReadError("a pod verifier fetches and judges by itself, in its own image")


def _observe_files(
    job: Job, source: FileSource, bindings: Sequence[Binding], steps: Steps
) -> Verdicts:
    from kubeffect_verifiers import file_source

    by_path: dict[str | None, list[int]] = defaultdict(list)
    for check, binding in enumerate(bindings):
        try:
            by_path[fill(source.path, binding)].append(check)
        except ReadError:  # The read says why.
            by_path[None].append(check)

    def read(group: list[Binding], _: Reading) -> Iterable[tuple[int, Observation]]:
        return file_source.observe_each(source, group, steps.answered)

    # One file at a time, since each may take much of the pod's memory.
    return job.run(list(by_path.values()), read, Concurrency(usual=1, most=1))
