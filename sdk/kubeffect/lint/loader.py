"""Which files to read, and each one's documents."""

# Unlike those of pathlib, the tests of os.path never raise, and do not take "" for a folder.
# ruff: noqa: PTH112, PTH113

import os
import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from kubeffect.core.messages.diagnostic import Code, Diagnostic
from kubeffect.lint import proxy_files
from kubeffect.lint.proxy_files import ProxyFile
from kubeffect.manifests import files
from kubeffect.manifests.files import BadManifest, Document

STDIN = "-"
KUSTOMIZATIONS = ("kustomization.yaml", "kustomization.yml", "Kustomization")

_MENTION = re.compile(rb"kubeffect|effectpolic|effectverif", re.IGNORECASE)
_OUR_OBJECT = re.compile(rb"apiVersion\W+kubeffect|kind\W+Effect", re.IGNORECASE)
_CHUNK, _OVERLAP = 2**20, 64


class ManifestLoader:
    """Reads each file once, however many paths and links lead to it."""

    def __init__(self) -> None:
        self.diagnostics: list[Diagnostic] = []
        self.proxy_diagnostics: list[Diagnostic] = []
        """Of unread files that may hold a proxy's, but no policy."""
        self._documents: dict[str, list[Document]] = {}
        self._proxies: dict[str, list[ProxyFile]] = {}
        self._named: set[str] = set()

    def find(self, path: str) -> Iterator[str]:
        if path == STDIN or not os.path.isdir(path):
            self._named.add(identity(path))
            yield path
            return
        for folder, folders, names in os.walk(path, onerror=self._cannot_list):
            folders[:] = sorted(f for f in folders if f[0] != "." and f != "node_modules")
            for file in (Path(folder, name) for name in sorted(names) if name[0] != "."):
                is_manifest = file.suffix.lower() in files.SUFFIXES or file.name in KUSTOMIZATIONS
                if is_manifest and os.path.isfile(file):
                    yield str(file)

    def documents(self, file: str) -> list[Document]:
        key = identity(file)
        if key not in self._documents:
            try:
                self._documents[key] = self._read(file, is_named=key in self._named)
            except BadManifest as error:
                self._documents[key] = []
                self.diagnostics += error.diagnostics
        return self._documents[key]

    def proxies(self, file: str) -> list[ProxyFile]:
        key = identity(file)
        if key not in self._proxies:
            is_read = key in self._documents or _may_hold_a_proxy(file)
            self._proxies[key] = list(proxy_files.among(self.documents(file))) if is_read else []
        return self._proxies[key]

    def _read(self, file: str, *, is_named: bool) -> list[Document]:
        if _is_helm_template(file):
            message = "is a Helm template. Pipe `helm template` to this command as `-`."
            self._skip(file, Diagnostic(Code.NOT_RENDERED, "", message, file))
            return []
        # A repository holds much YAML that is no manifest, and need not parse as one.
        is_needed = is_named or Path(file).name in KUSTOMIZATIONS
        try:
            is_likely = is_needed or _holds(file, _MENTION) or _may_hold_a_proxy(file)
            return files.read(file) if is_likely else []
        except BadManifest as error:
            if is_needed:
                raise
            self._skip(file, *error.diagnostics)
            return []

    def _skip(self, file: str, *why: Diagnostic) -> None:
        if _holds(file, _OUR_OBJECT):
            self.diagnostics += why
        elif proxy_files.is_named_like_one(file) and _may_hold_a_proxy(file):
            self.proxy_diagnostics += why

    def _cannot_list(self, error: OSError) -> None:
        message = f"cannot be read: {error.strerror}."
        self.diagnostics.append(Diagnostic(Code.UNREADABLE_FILE, "", message, error.filename))


def identity(file: str) -> str:
    return file if file == STDIN else os.path.realpath(file)


def _is_helm_template(file: str) -> bool:
    folders = (folder for folder in Path(file).absolute().parents if folder.name == "templates")
    is_in_chart = file != STDIN and any(os.path.isfile(f.parent / "Chart.yaml") for f in folders)
    return is_in_chart and os.path.isfile(file) and _holds(file, re.compile(rb"\{\{"))


def _may_hold_a_proxy(file: str) -> bool:
    return proxy_files.may_be_one(partial(_holds, file))


def _holds(file: str, pattern: re.Pattern[bytes]) -> bool:
    """In any of the encodings that manifests come in. A file that cannot be read may."""
    try:
        with Path(file).open("rb") as opened:
            tail = b""
            while chunk := opened.read(_CHUNK):
                text = tail + chunk.replace(b"\0", b"")
                if pattern.search(text):
                    return True
                tail = text[-_OVERLAP:]
    except OSError:
        return True
    return False
