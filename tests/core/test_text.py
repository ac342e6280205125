import pytest

from kubeffect.text import NotText, decode, iter_decode, iter_lines

TEXT = "key\nrefund:1\ncafé 😀\n"


def byte_by_byte(data):
    return "".join(iter_decode(bytes([byte]) for byte in data))


@pytest.mark.parametrize("read", [decode, byte_by_byte])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
def test_a_byte_order_mark_names_the_encoding(read, encoding):
    assert read(f"\ufeff{TEXT}".encode(encoding)) == read(TEXT.encode()) == TEXT


@pytest.mark.parametrize("read", [decode, byte_by_byte])
@pytest.mark.parametrize(
    ("data", "line"),
    [
        ("key\n\ncafé\n".encode("cp1252"), 3),
        (TEXT.encode()[:-2], 3),
        ("\u010a\nkey\n\ud83d.".encode("utf-16", "surrogatepass"), 3),
        ("key\n".encode("utf-16-le"), 1),
        (TEXT.encode("utf-32"), 1),
        (b"key\n\0\0\0", 2),
    ],
)
def test_anything_else_is_refused_by_line(read, data, line):
    with pytest.raises(NotText, match=f"^line {line} is not UTF-8.* Save it as UTF-8"):
        read(data)


@pytest.mark.parametrize("size", range(1, 8))
def test_lines_do_not_depend_on_where_the_pieces_end(size):
    text = "a\r\n\r\nbc\rd\n\n\ref\r\ng"
    pieces = (text[start : start + size] for start in range(0, len(text), size))

    assert list(iter_lines(pieces, 4)) == text.splitlines(keepends=True)
