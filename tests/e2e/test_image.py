import json

from tests.support.waiting import eventually

_INSPECT = """
import importlib.metadata, json, os, shutil
print(json.dumps({
    "user": [os.getuid(), os.getgid()],
    "readOnly": bool(os.statvfs("/").f_flag & os.ST_RDONLY),
    "verifier": shutil.which("kubeffect-verifier"),
    "packages": [package.name.lower() for package in importlib.metadata.distributions()],
}))
"""


def output(site, *command, **container):
    site.job("once", site.pod_spec(*command, **container), backoffLimit=0)
    (pod,) = eventually(lambda: site.pods("once", "Succeeded") or site.pods("once", "Failed"))
    return site.logs(pod)


def test_the_entrypoint_is_the_command_line(site):
    assert "Usage: kubeffect operator" in output(site, args=["operator", "--help"])


def test_the_image_runs_unprivileged_and_leaves_the_local_cluster_out(site):
    found = json.loads(output(site, "python3", "-c", _INSPECT))

    assert (found["user"], found["readOnly"]) == ([65532, 65532], True)
    assert found["verifier"]
    assert {"authlib", "kopf", "httpx", "uvicorn"} <= set(found["packages"])
    assert not {"py-rattler", "py_rattler", "mcp", "pip"} & set(found["packages"])
