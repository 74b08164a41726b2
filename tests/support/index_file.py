"""The pages of a stopped server's opencl index, by what they hold."""

from pathlib import Path

PAGE = 8192
# Offsets in a page: PostgreSQL's pd_lower, and then the fields of the index's own header.
LOWER, CHECKSUM, NEXT, OWNER, ORDINAL, KIND, PAYLOAD = 12, 24, 28, 32, 48, 56, 64
# Offsets in the metapage.
VERSION, DIRECTORY_ID = PAYLOAD + 4, PAYLOAD + 25
ID_BYTES = 16


class IndexFile:
    """An index of one segment that has a deletion mask, and of a tail that has never been sealed."""

    def __init__(self, path: Path) -> None:
        self.path = path
        content = path.read_bytes()
        self.pages = [bytearray(content[start : start + PAGE]) for start in range(0, len(content), PAGE)]

    def save(self) -> None:
        self.path.write_bytes(b"".join(self.pages))

    def used(self, block: int) -> int:
        """The offset at which the page's payload ends."""
        return int.from_bytes(self.pages[block][LOWER : LOWER + 2], "little")

    def parts(self) -> dict[str, list[int]]:
        """The blocks of the metapage, the directory, the segment, its mask and the tail, each in order."""
        blobs: dict[bytes, list[int]] = {}
        for block in self.blocks_of(b"BLOB"):
            blobs.setdefault(bytes(self.pages[block][OWNER : OWNER + ID_BYTES]), []).append(block)
        directory = blobs[bytes(self.pages[0][DIRECTORY_ID : DIRECTORY_ID + ID_BYTES])]
        listing = self.pages[directory[0]][PAYLOAD:]
        segment, mask = sorted((blob for blob in blobs if blob in listing), key=listing.find)
        return {
            "meta": self.blocks_of(b"META"),
            "directory": directory,
            "segment": blobs[segment],
            "mask": blobs[mask],
            "tail": self.blocks_of(b"TAIL"),
        }

    def blocks_of(self, kind: bytes) -> list[int]:
        blocks = [block for block, page in enumerate(self.pages) if page[KIND : KIND + 4] == kind]
        return sorted(blocks, key=lambda block: int.from_bytes(self.pages[block][ORDINAL:KIND], "little"))
