"""What the API server says that we may do."""

from collections.abc import Iterator
from itertools import product

from kubeffect.api.base import Json
from kubeffect.store.kubernetes.client import Client
from kubeffect.store.kubernetes.errors import ApiError

_REVIEWS = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"


def is_missing_permission(error: ApiError) -> bool:
    """RBAC refused it, so it never reached the rules."""
    return error.status == 403 and '" cannot ' in error.message


def may(
    client: Client, namespace: str | None, verb: str, resource: str, group: str, name: str = ""
) -> bool:
    plural, _, subresource = resource.partition("/")
    what = {"group": group, "resource": plural, "subresource": subresource, "name": name}
    review = {"spec": {"resourceAttributes": {"namespace": namespace, "verb": verb, **what}}}
    return bool(client.request("POST", _REVIEWS, review)["status"]["allowed"])


class AccessReviewer:
    """For one namespace, or for all. It asks each question once."""

    def __init__(self, client: Client, namespace: str | None) -> None:
        self._client = client
        self._namespace = namespace
        self._answers: dict[tuple[str, ...], bool] = {}

    def denied(self, role: Json) -> Iterator[str]:
        """What the ClusterRole allows, and we may not do."""
        return (right for right, is_allowed in self.rights(role) if not is_allowed)

    def rights(self, role: Json) -> Iterator[tuple[str, bool]]:
        for rule in role["rules"]:
            names = rule.get("resourceNames", [""])
            for question in product(rule["verbs"], rule["resources"], rule["apiGroups"], names):
                if question not in self._answers:
                    self._answers[question] = may(self._client, self._namespace, *question)
                yield " ".join(question[:2]), self._answers[question]
