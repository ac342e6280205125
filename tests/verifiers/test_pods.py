import json

from kubeffect.api.verifier import EffectVerifier, VerifierSpec
from kubeffect_operator.jobs.pods import pod_template
from kubeffect_operator.settings import VerifierPodSettings
from tests.verifiers.harness import BINDING, from_secret, http_spec, secret_variables

TLS = {"ca": from_secret("ca"), "cert": from_secret("pair"), "key": from_secret("pair")}
VERIFIER = EffectVerifier.model_validate(
    {"metadata": {"name": "refunds"}, "spec": http_spec("https://example.com/$(HOME)", tls=TLS)}
)


def test_users_text_reaches_the_program_only_through_files():
    binding = BINDING.replace(arguments={"payment_id": "$(SECRET)", "note": None})
    template = pod_template(VERIFIER, [binding], "image", VerifierPodSettings())
    [container] = template["spec"]["containers"]
    variables = {variable["name"]: variable.get("value") for variable in container["env"]}
    annotations = {
        f"metadata.annotations['{name}']": text
        for name, text in template["metadata"]["annotations"].items()
    }
    files = {
        f"/var/run/kubeffect/{item['path']}": annotations[item["fieldRef"]["fieldPath"]]
        for item in template["spec"]["volumes"][0]["downwardAPI"]["items"]
    }

    assert "$(" not in json.dumps(template["spec"])
    assert json.loads(files[variables["KUBEFFECT_BINDINGS"]]) == [binding.to_dict()]
    assert VerifierSpec.model_validate_json(files[variables["KUBEFFECT_VERIFIER"]]) == VERIFIER.spec


def test_each_secret_is_referred_to_once_under_the_name_that_the_program_reads():
    [container] = pod_template(VERIFIER, [BINDING], "image", VerifierPodSettings())["spec"][
        "containers"
    ]

    referred = [
        (variable["name"], variable["valueFrom"]["secretKeyRef"]["key"])
        for variable in container["env"]
        if "valueFrom" in variable
    ]
    assert referred == list(secret_variables(token="token", ca="ca", pair="pair").items())
