"""The resources as YAML, for `crds/` and for `kubeffect install --dry-run`."""

import yaml

from kubeffect.api.base import Json
from kubeffect.manifests import postgres_rules, run_rules
from kubeffect.manifests.admission import admission_policy, mirror_policy
from kubeffect.manifests.crds import crds
from kubeffect.manifests.roles import part_of_view, roles

# The chart's label too, so that one command finds these however they were installed.
_LABELS = {"app.kubernetes.io/name": "kubeffect"}


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True

    def represent_text(self, text: str) -> yaml.ScalarNode:
        return self.represent_scalar("tag:yaml.org,2002:str", text, "|" if "\n" in text else None)


_Dumper.add_representer(str, _Dumper.represent_text)


def files() -> dict[str, list[Json]]:
    """In the order to apply them. Rules come first, so that no Effect is ever without them."""
    groups = {
        # The Effect's is last, since `install` takes its being in force for that of all.
        "admission-policy.yaml": [
            *run_rules.admission_policy(),
            *postgres_rules.admission_policy(),
            *mirror_policy(),
            *admission_policy(),
        ],
        **{f"{crd['spec']['names']['plural']}.yaml": [crd] for crd in crds()},
        "roles.yaml": [*roles(), part_of_view()],
    }
    return {name: [_labelled(each) for each in group] for name, group in groups.items()}


def _labelled(resource: Json) -> Json:
    metadata = resource["metadata"]
    return resource | {"metadata": metadata | {"labels": metadata.get("labels", {}) | _LABELS}}


def resources() -> list[Json]:
    return [resource for group in files().values() for resource in group]


def as_yaml(documents: list[Json]) -> str:
    return yaml.dump_all(documents, Dumper=_Dumper, sort_keys=False, width=100)
