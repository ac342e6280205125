"""Verifier pods in clusters that have rules of their own."""

import json

import pytest
from click.testing import CliRunner

from kubeffect.cli.operator import operator
from tests.chart.helm import container, render
from tests.support.waiting import eventually

PLACEMENT = {
    "nodeSelector": {"kubernetes.io/os": "linux"},
    "tolerations": [{"key": "payments", "operator": "Exists"}],
    "affinity": {
        "nodeAffinity": {
            "preferredDuringSchedulingIgnoredDuringExecution": [
                {
                    "weight": 1,
                    "preference": {"matchExpressions": [{"key": "a", "operator": "Exists"}]},
                }
            ]
        }
    },
    "topologySpreadConstraints": [
        {"maxSkew": 1, "topologyKey": "zone", "whenUnsatisfiable": "ScheduleAnyway"}
    ],
}


def set_quota(space, **hard):
    quotas = space.path("resourcequotas", root="/api/v1")
    space.admin.request("POST", quotas, {"metadata": {"name": "all"}, "spec": {"hard": hard}})
    eventually(lambda: space.admin.request("GET", f"{quotas}/all")["status"].get("used"))


def confirmed_by_a_pod(shop):
    shop.verifier(timeout="50s")
    answer = shop.space.reconcile(shop.doubt())
    assert answer["verdict"] == "confirmed", answer["message"]
    (pod,) = shop.space.admin.items(shop.space.path("pods", root="/api/v1"))
    return pod


@pytest.mark.slow
def test_by_default_a_check_fits_a_quota_and_has_no_fixed_user_and_no_sidecar(unserved_shop, space):
    amounts = {"cpu": "2", "memory": "1Gi"}
    set_quota(space, **{f"{a}.{b}": amounts[b] for a in ("requests", "limits") for b in amounts})
    space.start_operator()

    pod = confirmed_by_a_pod(unserved_shop)

    assert pod["spec"]["securityContext"]["runAsNonRoot"] is True
    assert not {"runAsUser", "runAsGroup"} & set(pod["spec"]["securityContext"])
    assert pod["metadata"]["labels"]["sidecar.istio.io/inject"] == "false"


def test_the_charts_values_reach_the_pod_and_cannot_replace_what_a_check_needs(
    unserved_shop, space
):
    values = PLACEMENT | {
        "resources": {"limits": {"cpu": 0.25}},
        "podLabels": {"team": "a", "sidecar.istio.io/inject": None, "app.kubernetes.io/name": "b"},
        "podAnnotations": {"note": "$(HOME) $$ 'é': #", "kubeffect.io/binding": "{}"},
        "podSecurityContext": {"fsGroup": 2000},
    }
    (flag,) = (a for a in container(render({"verifier": values}))["args"] if "verifier-pod" in a)
    assert "$" not in flag  # A kubelet would expand it.
    set_quota(space, **{"limits.cpu": "300m"})
    space.start_operator(flag)

    pod = confirmed_by_a_pod(unserved_shop)

    meta, spec = pod["metadata"], pod["spec"]
    assert spec["containers"][0]["resources"]["limits"] == {"cpu": "250m", "memory": "512Mi"}
    assert (meta["labels"]["team"], meta["annotations"]["note"]) == ("a", "$(HOME) $$ 'é': #")
    assert "sidecar.istio.io/inject" not in meta["labels"]
    assert spec["securityContext"]["fsGroup"] == 2000
    spec["tolerations"] = spec["tolerations"][:1]  # The API server adds two.
    assert {name: spec[name] for name in PLACEMENT} == PLACEMENT


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("{", "JSON"),
        (json.dumps({"hostNetwork": True}), "hostNetwork"),
        (json.dumps({"podLabels": {"a": 1}}), "podLabels.a"),
        (json.dumps({"resources": {"limit": {}}}), "resources.limit"),
    ],
)
def test_a_wrong_pod_setting_is_refused_by_name(text, named):
    result = CliRunner().invoke(operator, [f"--verifier-pod={text}"])
    assert result.exit_code == 2
    assert named in result.output
