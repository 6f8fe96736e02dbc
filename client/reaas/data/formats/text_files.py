"""Text files, in the encoding that their byte order mark says or else in the one named."""

import codecs
from collections.abc import Iterator
from pathlib import Path

import webencodings

from reaas.data.dataset import RawInput, ReaderLimits
from reaas.data.inputs import checked_text
from reaas.errors import DataError, InputError, LimitError

_BYTE_ORDER_MARK = "\N{ZERO WIDTH NO-BREAK SPACE}"


def text_lines(path: Path, encoding: str | None, max_line_bytes: int) -> Iterator[str]:
    """Yield each line with its ending, whichever system's that is."""
    with path.open("rb") as start:
        _, found = webencodings.decode(start.read(4), _named_encoding(encoding), "ignore")
    number = 1
    with path.open(encoding=found.codec_info.name, errors="surrogateescape", newline="") as file:
        try:
            while line := file.readline(max_line_bytes + 1):
                if len(line.encode()) > max_line_bytes:  # which fails on an escaped byte
                    raise LimitError(f"line {number} passes {max_line_bytes:,} bytes")
                yield line.removeprefix(_BYTE_ORDER_MARK)
                number += 1
        except UnicodeError:
            raise DataError(f"line {number} is {_not_in(found)}") from None


def file_text(content: RawInput, encoding: str | None, limits: ReaderLimits) -> RawInput:
    """A whole file as one input."""
    if not isinstance(content, bytes):
        return content
    named = _named_encoding(encoding)
    try:
        text, _ = webencodings.decode(content, named, "strict")
    except UnicodeError:
        return InputError(f"the text is {_not_in(named)}")
    return checked_text(text, limits)


def _named_encoding(name: str | None) -> webencodings.Encoding:
    """By Python's names, which are more than the web's."""
    name = name or "utf-8"
    try:
        "a".encode(name)  # Python also has codecs that are not for text
    except (LookupError, ValueError):
        raise DataError(f"--encoding takes a name such as cp1252 or gbk, not {name!r}") from None
    return webencodings.Encoding(name, codecs.lookup(name))


def _not_in(encoding: webencodings.Encoding) -> str:
    return (
        f"not {encoding.name.upper()}; save the file as UTF-8 (in Excel, CSV UTF-8), "
        "or give the command its encoding, such as --encoding cp1252"
    )
