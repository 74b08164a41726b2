"""The list of spare pages in the metapage of an index's file. See docs/format.md."""

import zlib
from collections.abc import Iterable
from io import BytesIO
from pathlib import Path

from tests.support.index_file import CHECKSUM, ID_BYTES, LOWER, PAGE, PAYLOAD, VERSION


def _read_varint(stream: BytesIO) -> int:
    [byte] = stream.read(1)
    return byte if byte < 128 else byte - 128 + 128 * _read_varint(stream)


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([128 + number % 128]) + _varint(number // 128)


def _read_extents(stream: BytesIO) -> list[int]:
    runs = [(_read_varint(stream), _read_varint(stream)) for _ in range(_read_varint(stream))]
    return [block for first, count in runs for block in range(first, first + count)]


def _at_spare_pages(file: Path) -> BytesIO:
    stream = BytesIO(file.read_bytes()[:PAGE])
    stream.seek(VERSION + 4 + ID_BYTES)
    has_directory = _read_varint(stream)
    if has_directory:
        stream.read(ID_BYTES)
        _read_varint(stream)
        _read_extents(stream)
    # The block and the ordinal of each end of the tail.
    for _ in range(4):
        _read_varint(stream)
    return stream


def spare_pages(file: Path) -> list[int]:
    """Reads the list as the last checkpoint wrote it."""
    return _read_extents(_at_spare_pages(file))


def set_spare_pages(file: Path, blocks: Iterable[int]) -> None:
    """Overwrites the list. The server must be stopped, and must have no page checksums."""
    stream, runs = _at_spare_pages(file), [_varint(block) + _varint(1) for block in blocks]
    page = bytearray(stream.getvalue()[: stream.tell()] + _varint(len(runs)) + b"".join(runs))
    page[LOWER : LOWER + 2] = len(page).to_bytes(2, "little")
    page[CHECKSUM : CHECKSUM + 4] = zlib.crc32(page[PAYLOAD:]).to_bytes(4, "little")
    with file.open("r+b") as opened:
        opened.write(page.ljust(PAGE, b"\0"))
