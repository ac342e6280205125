"""What the files of the MCP gateway and of the HTTP proxy have in common."""

import re
from collections.abc import Sequence
from datetime import timedelta
from typing import Annotated

from pydantic import Field

from kubeffect.api.times import Duration
from kubeffect.manifests import files
from kubeffect.manifests.files import BadManifest, Document

HEADER_NAME = re.compile("[A-Za-z0-9][-A-Za-z0-9_]*")

Timeout = Annotated[Duration, Field(ge=timedelta(seconds=1), le=timedelta(hours=1))]


def read(file: str, if_empty: str) -> Document:
    """`if_empty` says what to put in it."""
    if not (documents := files.read(file)):
        raise files.bad_file(file, f"is empty. {if_empty}")
    return only(documents)


def only(documents: Sequence[Document]) -> Document:
    if len(documents) > 1:
        message = (
            "a second document begins, after a `---` or as a list's item. Join it to the first."
        )
        raise BadManifest(documents[1].diagnostic("", message))
    return documents[0]
