"""The zip of label and vocabulary files that follows the flatbuffer. It is moved, never unpacked."""

import copy
import zipfile
from dataclasses import dataclass
from typing import BinaryIO

from service.formats.tflite.flat import Corrupt

_ENTRY_MARK = b"PK\x03\x04\x14\x00"
_SEARCHED_BYTES = 1 << 24


@dataclass(frozen=True)
class PackedFiles:
    entries: list[zipfile.ZipInfo]
    start: int
    stored: memoryview
    comment: bytes

    def append_to(self, file: BinaryIO) -> None:
        """Readers on phones take the zip's offsets from the start of the model, so they must move with it."""
        shift = file.tell() - self.start
        file.write(self.stored)
        with zipfile.ZipFile(file, "w") as archive:
            archive.comment = self.comment
            for entry in map(copy.copy, self.entries):
                entry.header_offset += shift
                archive.infolist().append(entry)


def find(file: BinaryIO, data: memoryview, weights_end: int) -> PackedFiles | None:
    try:
        with zipfile.ZipFile(file) as archive:
            entries = archive.infolist()
            start = min((entry.header_offset for entry in entries), default=archive.start_dir)
            if start < weights_end:
                return None
            return PackedFiles(entries, start, data[start : archive.start_dir], archive.comment)
    except (zipfile.BadZipFile, NotImplementedError, OSError) as error:
        if _ENTRY_MARK in bytes(data[weights_end : weights_end + _SEARCHED_BYTES]):
            raise Corrupt("the zip of packed files at its end is damaged") from error
        return None
