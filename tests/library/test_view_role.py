"""A result may be a secret, which the built-in `view` role is not meant to read."""

import pytest

from tests.support.waiting import eventually


@pytest.mark.parametrize("role", ["view", "edit", "admin"])
def test_a_built_in_role_reads_policies_and_no_record(space, role):
    def get(*what):
        return space.kubectl("get", *what, "-o", "yaml", role="nobody", check=False)

    space.policy()
    ledger = space.ledger()
    with ledger.run("job", profile="Demo"):
        ledger.call("keys.create", lambda: "hunter2", key="a")
    account = f"--serviceaccount={space.name}:nobody"
    space.kubectl("create", "rolebinding", "built-in", f"--clusterrole={role}", account)

    eventually(lambda: get("effectpolicies,effectverifiers").returncode == 0)
    for kind in ("effects", "effectruns"):
        assert "Forbidden" in get(kind).stderr
    space.grant("nobody", "viewer")
    assert "hunter2" in get("effects").stdout
