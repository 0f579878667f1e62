"""The zip of label and vocabulary files that follows the flatbuffer. A file that does not change is never unpacked."""

import copy
import io
import zipfile
import zlib
from dataclasses import dataclass
from typing import BinaryIO

from service.formats.tflite.flat import Corrupt

_ENTRY_MARK = b"PK\x03\x04\x14\x00"
_SEARCHED_BYTES = _LARGEST_READ = 1 << 24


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

    def read(self, name: str) -> bytes | None:
        """None if the file is missing, damaged or too large to be a list of labels."""
        self.append_to(file := io.BytesIO())
        try:
            with zipfile.ZipFile(file) as archive, archive.open(name) as member:
                content = member.read(_LARGEST_READ + 1)
        except (KeyError, zipfile.BadZipFile, zlib.error, RuntimeError, EOFError, OSError, ValueError):
            return None
        return content if len(content) <= _LARGEST_READ else None

    def with_file(self, name: str, content: bytes) -> "PackedFiles":
        """The file takes the place of one with its name. It is not compressed, since readers on phones map it."""
        starts = sorted({entry.header_offset - self.start for entry in self.entries})
        ends = dict(zip(starts, [*starts[1:], len(self.stored)], strict=True))
        file, entries = io.BytesIO(), {entry.filename: copy.copy(entry) for entry in self.entries}
        for entry in (entry for entry in entries.values() if entry.filename != name):
            start, entry.header_offset = entry.header_offset - self.start, file.tell()
            file.write(self.stored[start : ends[start]])
        with zipfile.ZipFile(file, "w") as archive:
            entries[name] = zipfile.ZipInfo(name)
            archive.writestr(entries[name], content)
            stored = memoryview(file.getvalue())
        return PackedFiles(list(entries.values()), 0, stored, self.comment)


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
