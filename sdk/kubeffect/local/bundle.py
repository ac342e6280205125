"""A copy of this program that needs nothing of the image that it runs in.

It has its own Python, C library and loader. Nothing is passed to them in the environment, which
belongs to the command that `kubeffect exec` will run.
"""

import importlib
import os
import platform
import re
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Iterable
from contextlib import suppress
from importlib.util import cache_from_source
from pathlib import Path

from kubeffect.errors import SetupError

_RUNTIME = ".kubeffect-runtime"
# The path goes into `#!` lines and a search path, which have no quoting and little room.
USABLE_PATH = re.compile(r"[-\w./+@]{1,80}", re.ASCII)
_NEEDED = (
    "kubeffect.cli.exec.command",
    "kubernetes.client.configuration",
    "kubernetes.config",
    "kubeffect.store.kubernetes.transport",
    "urllib3.contrib.socks",
)
_OF_EXTRAS = (
    "cel_expr_python.cel",
    "kubeffect.store.postgres.database",
    "kubeffect.store.postgres.store",
)
_UNUSED = shutil.ignore_patterns(
    *("site-packages", "dist-packages", "sitecustomize.*", "config-3*", "*.opt-?.pyc"),
    *("test", "idlelib", "tkinter", "_tkinter.*", "turtledemo", "lib2to3", "ensurepip"),
)
_PROGRAM = "from kubeffect.cli import main\n\nmain()\n"


def write_bundle(directory: Path) -> Path:
    """Returns the program. `directory` must fit `USABLE_PATH`."""
    if platform.libc_ver()[0] != "glibc":
        raise SetupError("This needs Linux with glibc. Run it in kubeffect's own image.")
    program, runtime = directory / "kubeffect", directory / _RUNTIME
    if os.path.lexists(program) and not runtime.is_dir():
        raise SetupError(f"{program} is there already, and is no bundle. Use an empty directory.")
    try:
        shutil.rmtree(runtime, ignore_errors=True)  # An init container may run twice.
        _write(program, runtime)
    except OSError as error:
        raise SetupError(
            f"Cannot write the bundle to {directory}: {error.strerror or 'a copy failed'}. "
            "Mount a writable emptyDir there, with room for 250 MB."
        ) from None
    return program


def _write(program: Path, runtime: Path) -> None:
    os.umask(0o022)  # The other container may run as another user.
    libraries, python = runtime / "lib", runtime / "python"
    libraries.mkdir(parents=True)
    shutil.copy(sys.executable, python)
    shutil.copytree(sysconfig.get_path("stdlib"), runtime / "stdlib", ignore=_UNUSED)
    _copy_packages(runtime / "packages")
    # This file fixes the module path, whatever PYTHONHOME and PYTHONPATH say.
    (runtime / "python._pth").write_text("stdlib\nstdlib/lib-dynload\npackages\n")
    loader = _copy_libraries(runtime.rglob("*.so"), runtime, libraries)

    # The command must be `LOADER --library-path LIBRARIES PYTHON PROGRAM`, with no shell to say so.
    # A `#!` line takes one argument and appends the script's own path. So the first script's path
    # doubles as the search path, and the second script names the first as its interpreter.
    starter = Path(f"{libraries}:$ORIGIN")
    for script, text in (
        (starter, f"#!{loader} --library-path\n"),
        (program, f"#!{starter} {python}\n{_PROGRAM}"),
    ):
        script.write_text(text)
        script.chmod(0o755)


def _copy_packages(destination: Path) -> None:
    """Those that `exec` imports. Of the huge generated Kubernetes client, only those modules."""
    for name in _NEEDED:
        importlib.import_module(name)
    for name in _OF_EXTRAS:
        with suppress(ImportError):
            importlib.import_module(name)
    imported = dict(sys.modules)
    loaded = {Path(file) for m in imported.values() if (file := getattr(m, "__file__", None))}
    for name in imported.keys() - sys.stdlib_module_names:
        spec = getattr(imported[name], "__spec__", None)
        if spec is None or "." in spec.name or name.startswith("_") or spec.name != name:
            continue
        source = Path(next(iter(spec.submodule_search_locations or ()), spec.origin))
        if name == "kubernetes" or source.is_file():
            modules = [module for module in loaded if module.is_relative_to(source)]
            compiled = [Path(cache_from_source(str(module))) for module in modules]
            _copy_files([*modules, *compiled], source.parent, destination)
        else:
            shutil.copytree(source, destination / name)
        # A wheel's own libraries, and its version.
        for pattern in (f"{name}.libs", f"{name}-*.dist-info"):
            for folder in Path(sysconfig.get_path("platlib")).glob(pattern):
                shutil.copytree(folder, destination / folder.name)


def _copy_files(files: Iterable[Path], home: Path, destination: Path) -> None:
    for file in files:
        if file.is_relative_to(home) and file.exists():
            copy = destination / file.relative_to(home)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(file, copy)  # With its time, or the bytecode would be stale.


def _copy_libraries(extensions: Iterable[Path], runtime: Path, destination: Path) -> Path:
    """What Python and its extensions link to, as the loader finds it. Returns the loader's copy."""
    listed = _output(sys.executable, LD_TRACE_LOADED_OBJECTS="1")
    (loader,) = map(Path, re.findall(r"^\s*(/\S+) ", listed, re.MULTILINE))
    listed += "".join(_output(loader, "--list", extension) for extension in extensions)
    for name, path in dict(re.findall(r"^\s*([^/\s]+) => (/.*) \(", listed, re.MULTILINE)).items():
        if not Path(path).is_relative_to(runtime):
            shutil.copy(path, destination / name)
    return Path(shutil.copy(loader, destination))


def _output(*command: str | Path, **variables: str) -> str:
    return subprocess.run(
        command, env=os.environ | variables, capture_output=True, text=True
    ).stdout
