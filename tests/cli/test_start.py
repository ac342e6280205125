import os
import subprocess
import sys
import sysconfig

import click
import pytest
from click.testing import CliRunner

import kubeffect
from kubeffect.cli import main


@pytest.mark.parametrize(
    ("words", "unwanted"),
    [([], {"kubernetes", "pydantic", "yaml", "kubeffect.store"}), (["list"], {"kubernetes"})],
)
def test_help_loads_nothing_slow_that_it_can_do_without(words, unwanted):
    command = [sys.executable, "-X", "importtime", "-m", "kubeffect", *words, "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)

    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "click" in loaded
    assert not loaded & unwanted


def test_a_command_collects_its_garbage_and_leaves_its_modules_alone():
    program = """if True:
        import gc
        from kubeffect.cli import main, completion
        completion.completion.callback = lambda **_: print(gc.isenabled(), gc.get_freeze_count())
        main(["completion", "bash"])
    """
    is_enabled, frozen = subprocess.check_output([sys.executable, "-c", program]).split()

    assert is_enabled == b"True"
    assert int(frozen) > 1000


def test_every_command_and_every_public_name_loads():
    for name in main.list_commands(click.Context(main)):
        assert f" {name} [OPTIONS]" in CliRunner().invoke(main, [name, "--help"]).output
    assert [getattr(kubeffect, name).__name__ for name in kubeffect.__all__] == kubeffect.__all__


def test_bash_completes_with_the_printed_script():
    script = """
        eval "$(kubeffect completion bash)"
        COMP_WORDS=(kubeffect -n shop list --aw) COMP_CWORD=4
        _kubeffect_completion kubeffect; echo "${COMPREPLY[@]}"
    """
    path = {"PATH": f"{sysconfig.get_path('scripts')}{os.pathsep}{os.defpath}"}
    assert subprocess.check_output(["bash", "-c", script], env=path) == b"--awaiting-retry\n"


@pytest.mark.parametrize(
    ("words", "variables", "cause"),
    [
        (["list"], {"KUBEFFECT_NAMESPACE": "No Such"}, "KUBEFFECT_NAMESPACE"),
        (["list", "--as", "a\nb"], {}, "on one line"),
        (["list", "--since", "90"], {}, "such as 90m"),
        (["list", "--since", "2030-01-31T14:00:00"], {}, "with its zone"),
        (["reconcile", "--timeout", "soon"], {}, "like 90s"),
        (["reconcile", "KEY", "-A"], {}, "KEY names one Effect"),
    ],
)
def test_a_wrong_flag_is_wrong_usage_and_needs_no_cluster(words, variables, cause):
    result = CliRunner(env={"KUBECONFIG": os.devnull, **variables}).invoke(main, words)

    assert result.exit_code == 2
    assert cause in result.output
