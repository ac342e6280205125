"""Files for a person to save."""

from collections.abc import Iterable

from starlette.responses import Response


def attachment(name: str, content: bytes, media_type: str) -> Response:
    disposition = {"Content-Disposition": f'attachment; filename="{name}"'}
    return Response(content, headers=disposition, media_type=media_type)


def csv_file(name: str, lines: Iterable[str]) -> Response:
    """With a byte order mark, without which Excel would not take it for UTF-8."""
    return attachment(
        name, "".join(f"{line}\r\n" for line in lines).encode("utf-8-sig"), "text/csv"
    )
