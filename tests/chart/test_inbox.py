"""The chart's inbox: what it renders, what it refuses, and what its account may do."""

import json
import re

import pytest
import yaml
from pydantic import ValidationError

from kubeffect.inbox import config
from kubeffect.store.target import DATABASE_VARIABLE
from tests.chart.helm import CHART, HELM_3, HELM_4, container, documents, render, template, the
from tests.chart.test_drift import drift
from tests.docs.pages import blocks, read, section
from tests.docs.test_commands import shell
from tests.support.waiting import eventually

NAME = "kubeffect-inbox"
PEER = {"podSelector": {"matchLabels": {"app": "ingress"}}}
OIDC = {"issuer": "https://login.example.com/realms/staff", "clientId": "007"}
LEAST = {"enabled": True, "url": "https://Inbox.example.com/", "oidc": OIDC}
# Names that YAML or a shell would take for something else.
USERS, GROUPS = ["resolver@example.com", "no", "1e3", "o'b: $(x) #é"], ["support", "010"]
MOST = {
    "namespaces": ["shop", "007"],
    "postgres": {"secret": {"name": "operator"}, "caSecret": {"name": "ledger-ca"}},
    "networkPolicy": {"enabled": True, "apiServerCidrs": ["10.0.0.0/28"], "databaseTo": [PEER]},
    "serviceMonitor": {"enabled": True},
    "inbox": LEAST
    | {
        "oidc": OIDC | {"clientSecret": {"name": "oidc"}, "caSecret": {"name": "007"}},
        "impersonate": {"enabled": True, "users": USERS, "groups": GROUPS},
        "databaseSecret": {"name": "viewer"},
        "ingress": {"enabled": True, "className": "nginx", "tlsSecretName": "tls"},
        "networkPolicy": {"from": [PEER], "issuerPorts": [8443]},
        "podLabels": {"app.kubernetes.io/name": "kubeffect"},
        "podAnnotations": {"checksum/config": "fixed"},
        "nodeSelector": {"pool": "web"},
    },
}


def of_the_inbox(resources):
    return [each for each in resources if each["metadata"]["name"] == NAME]


def pod(resources):
    return the("Deployment", resources)["spec"]["template"]


def flags(resources):
    return container(resources)["args"][1:]


def loaded(resources, directory):
    (text,) = the("ConfigMap", resources)["data"].values()
    (file := directory / "inbox.yaml").write_text(text, encoding="utf-8")
    return config.load(str(file))


@pytest.fixture(scope="module")
def least():
    return of_the_inbox(render({"inbox": LEAST}))


@pytest.fixture(scope="module")
def everything():
    return render(MOST)


@pytest.fixture(scope="module")
def most(everything):
    return of_the_inbox(everything)


def test_it_changes_nothing_else_and_nothing_while_it_is_off(everything):
    others = [each for each in everything if each["metadata"]["name"] != NAME]
    assert render(MOST | {"inbox": MOST["inbox"] | {"enabled": False}}) == others
    # As after --reuse-values from a chart that had no inbox.
    for helm in (HELM_3, HELM_4):
        assert documents(template(MOST | {"inbox": None}, helm).stdout) == others


def test_by_default_it_passes_tokens_on_and_gets_no_role(least, tmp_path):
    assert {each["kind"] for each in least} == {
        "ServiceAccount",
        "ConfigMap",
        "Deployment",
        "Service",
    }
    wanted = config.InboxConfig.model_validate({"url": "https://inbox.example.com", "oidc": OIDC})
    assert loaded(least, tmp_path) == wanted
    assert flags(least)[-1] == "--all-namespaces"
    assert "env" not in container(least)


def test_the_inbox_finds_its_settings_and_secrets(most, tmp_path):
    settings, inbox = loaded(most, tmp_path), container(most)
    assert settings.impersonate == config.Impersonation(users=USERS, groups=GROUPS)
    places = {mount["name"]: mount["mountPath"] for mount in inbox["volumeMounts"]}
    files = {
        f"{places[volume['name']]}/{item['path']}": volume["secret"]["secretName"]
        for volume in pod(most)["spec"]["volumes"]
        for item in volume.get("secret", {}).get("items", ())
    }
    assert files == {settings.oidc.ca_file: "007", "/etc/kubeffect/database-ca/ca.crt": "ledger-ca"}
    assert {each["name"]: each["valueFrom"]["secretKeyRef"] for each in inbox["env"]} == {
        config.SECRET_VARIABLE: {"name": "oidc", "key": "clientSecret"},
        DATABASE_VARIABLE: {"name": "viewer", "key": "uri"},
    }
    (file,) = the("ConfigMap", most)["data"]
    assert flags(most) == [
        f"--config={places['config']}/{file}",
        "--listen=0.0.0.0:8080",
        "--namespace=shop",
        "--namespace=007",
    ]


def test_the_chart_has_a_value_for_each_setting_and_the_reference_names_each():
    values = yaml.safe_load((CHART / "values.yaml").read_text())["inbox"]
    parts = {config.InboxConfig: values, config.Oidc: values["oidc"]}
    for model, part in (parts | {config.Impersonation: values["impersonate"]}).items():
        assert {field.alias for field in model.model_fields.values()} - {*part} <= {"caFile"}
    page = read("docs/reference/chart.md")
    assert [name for name in values if f"`{name}" not in page] == []


def test_a_change_of_its_settings_restarts_it(most):
    fewer = {"impersonate": {"enabled": True, "users": USERS[:1]}, "namespaces": ["007"]}
    changed = of_the_inbox(render(MOST | {"inbox": MOST["inbox"] | fewer}))

    assert pod(changed)["metadata"]["annotations"] != pod(most)["metadata"]["annotations"]
    assert flags(changed)[2:] == ["--namespace=007"]
    # A rule for groups with no name would allow every group.
    assert [rule["resourceNames"] for rule in the("ClusterRole", changed)["rules"]] == [USERS[:1]]


def test_each_selector_picks_only_its_own_pods(everything):
    pods = {
        each["metadata"]["name"]: each["spec"]["template"]["metadata"]["labels"]
        for each in everything
        if each["kind"] == "Deployment"
    }
    kinds = ("Deployment", "Service", "NetworkPolicy", "PodDisruptionBudget")
    selecting = [each for each in everything if each["kind"] in kinds]
    assert len(selecting) == 7
    for each in selecting:
        selector = each["spec"].get("podSelector") or each["spec"]["selector"]
        wanted = selector.get("matchLabels", selector).items()
        assert [name for name in pods if pods[name].items() >= wanted] == [each["metadata"]["name"]]


def test_the_ingress_and_the_network_policy_lead_to_it(everything, most):
    ingress, policy = the("Ingress", most)["spec"], the("NetworkPolicy", most)["spec"]
    assert ingress["tls"] == [{"hosts": ["inbox.example.com"], "secretName": "tls"}]
    assert [rule["host"] for rule in ingress["rules"]] == ["inbox.example.com"]
    assert [rule["from"] for rule in policy["ingress"]] == [[PEER]]
    operators = the("NetworkPolicy", [each for each in everything if each not in most])["spec"]
    assert operators["egress"][1]["to"] == [{"ipBlock": {"cidr": "10.0.0.0/28"}}]
    issuer = {"ports": [{"port": 8443, "protocol": "TCP"}]}
    assert policy["egress"] == [*operators["egress"], issuer]


def impersonating(**names):
    return {"impersonate": {"enabled": True, "users": ["resolver"], **names}}


@pytest.mark.parametrize(
    ("inbox", "others", "named"),
    [
        ({"url": ""}, {}, "Set inbox.url"),
        ({"oidc": {"clientId": "a"}}, {}, "Set inbox.oidc.issuer"),
        ({"oidc": OIDC | {"clientId": ""}}, {}, "Inbox.example.com/auth/callback"),
        ({"oidc": OIDC | {"clientSecret": "s3cret"}}, {}, "/inbox/oidc/clientSecret"),
        ({"url": "http://localhost:8080", "ingress": {"enabled": True}}, {}, "a host name"),
        (impersonating(users=[], groups=["support"]), {}, "Set inbox.impersonate.users"),
        (impersonating(users=None), {}, "Set inbox.impersonate.users"),
        (impersonating(users=[""]), {}, "/inbox/impersonate/users/0"),
        (impersonating(users=["*"]), {}, "neither * nor system:"),
        (impersonating(groups=["system:masters"]), {}, '"system:masters"'),
        (impersonating(usernamePrefix="oidc:"), {}, "lacks the usernamePrefix"),
        (impersonating(groupsPrefix="oidc:", groups=["a"]), {}, "lacks the groupsPrefix"),
        (impersonating(enabled=False), {}, "unless you set inbox.impersonate.enabled"),
        ({"namespaces": ["bank"]}, {"namespaces": ["shop"]}, "so add it to namespaces"),
        ({"databaseSecret": {"name": "a"}}, {}, "needs postgres.secret.name"),
        ({"databaseSecret": {"name": "a"}}, {"postgres": {"secret": {"name": "a"}}}, "job viewer"),
        ({}, {"networkPolicy": {"enabled": True}}, "set inbox.networkPolicy.from"),
        ({"ingress": None}, {}, "--reset-then-reuse-values"),
    ],
)
def test_a_wrong_value_is_refused_by_name(inbox, others, named):
    done = template({"inbox": LEAST | inbox} | others, check=False)
    assert done.returncode == 1
    assert named in done.stderr


@pytest.mark.parametrize("url", ["http://inbox.example.com", "https://example.com/inbox"])
def test_the_chart_refuses_an_address_that_the_inbox_would(url):
    with pytest.raises(ValidationError):
        config.InboxConfig.model_validate({"url": url, "oidc": OIDC})
    assert "Set inbox.url" in template({"inbox": LEAST | {"url": url}}, check=False).stderr


def in_space(space, resources):
    """Under the namespace's name, which no other test's ClusterRole has."""
    text = json.dumps(resources).replace("kubeffect-system", space.name)
    return json.loads(text.replace(NAME, space.name))


def test_the_api_server_stores_it_as_rendered_and_admits_its_pod_as_restricted(space, most):
    objects = in_space(space, most)
    assert list(drift(space, objects)) == []

    space.kubectl("create", "serviceaccount", space.name)
    alone = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "inbox"}}
    text = json.dumps(alone | {"spec": pod(objects)["spec"]})
    assert "created" in space.kubectl("create", "--dry-run=server", "-f-", stdin=text).stdout


def test_its_account_can_only_impersonate_those_who_are_listed(space, most):
    kinds = ("ServiceAccount", "ClusterRole", "ClusterRoleBinding")
    text = "\n".join(json.dumps(each) for each in in_space(space, most) if each["kind"] in kinds)
    space.kubectl("create", "-f-", stdin=text)
    space.kubectl("create", "rolebinding", "a", "--clusterrole=kubeffect-viewer", "--group=support")
    own = space.cluster.control_plane.kubeconfig_for(space.name, space.name, space.directory / "k")

    def as_inbox(*arguments):
        done = space.kubectl(f"--kubeconfig={own}", *arguments, check=False)
        return done.stdout + done.stderr

    def listing(*names):
        return as_inbox("get", "--raw", space.path("effects"), *names)

    try:
        eventually(lambda: "EffectList" in listing("--as", USERS[0], "--as-group=support"))
        assert 'cannot list resource "effects"' in listing()
        assert "kubeffect.io" not in as_inbox("auth", "can-i", "--list")
        assert f'User "{USERS[1]}" cannot list' in listing("--as", USERS[1])
        for names in (
            ["--as=admin"],
            ["--as", space.user("default")],
            ["--as", USERS[0], "--as-group=system:masters"],
            ["--as", USERS[0], "--as-group=finance"],
        ):
            assert "cannot impersonate" in listing(*names)
    finally:
        space.kubectl("delete", "-f-", stdin=text)


def test_the_guides_steps_give_the_inbox_its_secret_and_its_groups_their_roles(space, tmp_path):
    steps = section(read("docs/guides/inbox.md"), "Set it up in a cluster")
    first, second = (yaml.safe_load(block)["inbox"] for block in blocks(steps, "yaml"))
    script = re.sub(r"-n \S+", f"-n {space.name}", "".join(blocks(steps, "sh")))
    (tmp_path / "client-secret").write_text("s3cret")

    shell(
        script, tmp_path, space.environment(None) | {"PATH": f"{space.cluster.kubectl.parent}:/bin"}
    )
    rendered = of_the_inbox(render({"inbox": first | second}))

    (variable,) = container(rendered)["env"]
    secret = variable["valueFrom"]["secretKeyRef"]
    assert secret["key"] in space.kubectl("get", "secret", secret["name"], "-oyaml").stdout
    settings = loaded(rendered, tmp_path)
    assert f"`{settings.url}/auth/callback`" in steps
    bindings = json.loads(space.kubectl("get", "rolebindings", "-ojson").stdout)["items"]
    assert {each["subjects"][0]["name"] for each in bindings} == set(settings.impersonate.groups)
