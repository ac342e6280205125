"""The `kubernetes` kind: one object by its name, or all that have some labels."""

import re
from collections.abc import Callable, Generator, Iterator
from functools import partial

import httpx
from pydantic import JsonValue

from kubeffect.api.base import is_namespace
from kubeffect.api.observation import Binding
from kubeffect.api.verifier import Criteria, KubernetesSource
from kubeffect.core.verification.judge import Page, ReadError
from kubeffect.core.verification.source_validation import LABEL_VALUE
from kubeffect.core.verification.templates import fill
from kubeffect.errors import SetupError
from kubeffect.store.deadline import TIMEOUT
from kubeffect.store.errors import Unavailable
from kubeffect.store.kubernetes import config
from kubeffect.store.kubernetes.client import path_of
from kubeffect.store.kubernetes.transport import ApiTransport
from kubeffect.store.target import Target
from kubeffect_verifiers.excerpts import for_judge
from kubeffect_verifiers.http_client import CONCURRENCY, Server, Session, page_numbers
from kubeffect_verifiers.reading import Reading

PAGE_SIZE = 100

_PASSED_ON = ("Retry-After", "Date")
# What the API server allows in the name of any kind.
_NAME = re.compile(r"(?!\.\.?$)[^/%\s]{1,253}")


class _KubeconfigRoute(httpx.BaseTransport):
    """From a person's machine, the way to the cluster may take a proxy or a `tls-server-name`."""

    def __init__(self, cluster: config.ClientConfig) -> None:
        self._transport = ApiTransport(cluster)
        self._prefix = httpx.URL(cluster.server).raw_path.rstrip(b"/")

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        path, body = request.url.raw_path.removeprefix(self._prefix).decode(), request.read()
        try:
            response, reply = self._transport.send(
                request.method, path, body or None, "application/json", 6 * TIMEOUT
            )
        except Unavailable as error:
            raise ReadError(str(error)) from None
        headers = [
            (name, response.headers[name]) for name in _PASSED_ON if name in response.headers
        ]
        return httpx.Response(response.status, headers=headers, stream=httpx.ByteStream(reply))


class KubernetesReader:
    concurrency = CONCURRENCY

    def __init__(self, source: KubernetesSource, cluster: config.ClientConfig | None) -> None:
        self.criteria: Criteria = source
        self._source = source
        try:
            self._cluster = cluster or config.load(Target())
        except SetupError:
            raise ReadError("there are no usable credentials for the cluster") from None
        route = partial(_KubeconfigRoute, cluster) if cluster else None
        self._server = Server(self._cluster.tls, self._cluster.headers, route=route)

    def pages(self, binding: Binding, reading: Reading) -> Generator[Page, None, None]:
        source, cluster, session = self._source, self._cluster, Session(self._server, reading)
        root = f"/{'apis' if '/' in source.api_version else 'api'}/{source.api_version}"
        template = source.namespace or cluster.namespace
        namespace = _filled("namespace", template, is_namespace, binding)
        name = source.name and _filled("name", source.name, _NAME.fullmatch, binding)
        path = path_of(root, None if source.cluster_scoped else namespace, source.resource, name)
        url = httpx.URL(cluster.server.rstrip("/") + path)
        # Neither read names a resourceVersion, so neither may be served from a stale cache.
        if name:
            read = iter([for_judge(source, _object(session, url, name), session.memory)])
        else:
            read = _listing(session, url, source, binding)
        is_empty = True
        for page in read:
            is_empty = is_empty and not page.records
            yield page
        # A namespace that does not exist answers just as an empty one does.
        if is_empty and not source.cluster_scoped:
            _require_namespace(session, cluster, source, namespace, name)

    def close(self) -> None:
        self._server.pool.close()


def _require_namespace(
    session: Session,
    cluster: config.ClientConfig,
    source: KubernetesSource,
    namespace: str,
    name: str | None,
) -> None:
    server = cluster.server.rstrip("/")
    url = httpx.URL(server + path_of("/api/v1", None, "namespaces", namespace))
    reply = session.fetch(url, None, {403, 404})
    match reply.status, reply.body:
        case 200, {"status": {"phase": "Active"}}:
            return
        case 403, _:
            # The verifier's own pod shows that a namespace exists, and so does a RoleBinding.
            if namespace == cluster.namespace or not _reads_anywhere(session, server, source, name):
                return
            raise ReadError(
                "nothing was found, and the namespace may not exist: let the service account "
                "get namespaces"
            )
    raise ReadError("the namespace does not exist, or is being deleted: check namespace")


def _reads_anywhere(
    session: Session, server: str, source: KubernetesSource, name: str | None
) -> bool:
    """Any account may ask this about itself, and nothing is stored."""
    read: JsonValue = {
        "verb": "get" if name else "list",
        "group": source.api_version.rpartition("/")[0],
        "resource": source.resource,
        "name": name or "",
    }
    url = httpx.URL(f"{server}/apis/authorization.k8s.io/v1/selfsubjectaccessreviews")
    match session.fetch(url, {"spec": {"resourceAttributes": read}}, ()).body:
        case {"status": {"allowed": False}}:
            return False
    return True


def _object(session: Session, url: httpx.URL, name: str) -> Page:
    reply = session.fetch(url, None, {404})
    if reply.found:
        return Page([reply.body], reply.body)
    # A resource that is misspelled, or not installed, is a 404 too.
    match reply.body:
        case {"reason": "NotFound", "details": {"name": missing}} if missing == name:
            return Page([], reply.body)
    raise ReadError(
        "the cluster has no such resource: check apiVersion, resource and clusterScoped"
    )


def _listing(
    session: Session, url: httpx.URL, source: KubernetesSource, binding: Binding
) -> Iterator[Page]:
    selector = ",".join(
        f"{label}={_filled(f'labels[{label}]', template, LABEL_VALUE.fullmatch, binding)}"
        for label, template in (source.labels or {}).items()
    )
    query = {"labelSelector": selector, "limit": str(PAGE_SIZE)}
    for _ in page_numbers(source.max_pages):
        page, query["continue"] = _list_page(session, url.copy_merge_params(query), source)
        yield page
        if not query["continue"]:
            return


def _list_page(session: Session, url: httpx.URL, source: KubernetesSource) -> tuple[Page, str]:
    """With the token for the next page, which is empty after the last."""
    match body := session.fetch(url, None, ()).body:
        case {"items": list(items), "metadata": dict(metadata)}:
            page = for_judge(source, Page(items, body), session.memory)
            return page, str(metadata.get("continue") or "")
    raise ReadError("the reply is not a list of objects")


def _filled(field: str, template: str, is_valid: Callable[[str], object], binding: Binding) -> str:
    text = fill(template, binding)
    if not is_valid(text):
        raise ReadError(f"{field} has a value that Kubernetes does not allow there")
    return text
