"""The caps on verifier Jobs at once."""

from kubeffect.api.base import Json
from kubeffect.core.batches.queue import has_room
from kubeffect.store.kubernetes.client import Client, path_of
from kubeffect_operator.jobs import batch
from kubeffect_operator.settings import Settings
from kubeffect_operator.workqueue import Key, key_of


class JobLimiter:
    """Each operator counts every Job, but two that count in the same instant may each add one.

    It serves one thread.
    """

    def __init__(self, client: Client, settings: Settings) -> None:
        self._client = client
        self._settings = settings
        self._version = ""

    def open_jobs(self) -> list[Key]:
        query = {"labelSelector": batch.OPEN_SELECTOR, "resourceVersion": self._version}
        paths = (path_of(batch.ROOT, scope, "jobs") for scope in self._settings.scopes)
        pages = (self._client.request("GET", path, query=query) for path in paths)
        return [key_of(job) for page in pages for job in page["items"]]

    def has_room(self, open_jobs: list[Key], namespace: str, prefix: str) -> bool:
        """For another Job of the verifier whose Jobs' names start with `prefix`."""
        here = [name for each, name in open_jobs if each == namespace]
        settings = self._settings
        free = min(settings.max_jobs - len(open_jobs), settings.max_jobs_per_namespace - len(here))
        return has_room(free, own=sum(name.startswith(prefix) for name in here))

    def create(self, namespace: str, job: Json) -> Json:
        # The cache will do if it has our last Job. After an error, which that is is unknown.
        self._version = ""
        created = self._client.request("POST", path_of(batch.ROOT, namespace, "jobs"), job)
        self._version = created["metadata"]["resourceVersion"]
        return created
