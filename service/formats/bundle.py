"""MediaPipe's .task bundles: zips of models and other files, which the app maps into memory where they lie."""

import copy
import shutil
import struct
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import BinaryIO

from service.errors import InvalidModel

MOST_MEMBERS, MOST_UNPACKED_BYTES, MOST_NESTING = 1000, 4 << 30, 4
STARTS = (b"PK\3\4", b"\0\0PK\3\4")
"""MediaPipe puts two bytes first, so that the first member is aligned."""
_LARGEST_ALIGNMENT = 1 << 14
_LOCAL_HEADER = struct.Struct("<26xHH")
_FIELD_HEADER = struct.Struct("<HH")
_PADDING_FIELD = 0xD935

Rewrite = Callable[[str, Path, Path], None]
"""It gets a model's name in the bundle, a file that holds the model, and the file to write its replacement to."""


@contextmanager
def _opened(path: Path) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(path) as archive:
            yield archive
    except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, UnicodeDecodeError) as error:
        raise InvalidModel(f"The file is a zip that cannot be read: {error}. Copy or download it again.") from error


def _is_part(archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> bool:
    """Whether the member is a model or a bundle of models."""
    if entry.flag_bits & 1:
        raise InvalidModel(f"The zip's member {entry.filename!r} is encrypted. Send it unpacked.")
    with archive.open(entry) as member:
        head = member.read(8)
    return head[4:] == b"TFL3" or (head.startswith(STARTS) and entry.filename.endswith(".task"))


def holds_models(path: Path) -> bool:
    """Whether the file is a zip with a model in it."""
    with path.open("rb") as file:
        if not file.read(8).startswith(STARTS):
            return False
    with _opened(path) as archive:
        return any(_is_part(archive, entry) for entry in archive.infolist()[:MOST_MEMBERS])


class Repacker:
    """It copies a bundle with other models in it. Members keep their order, names, compression and alignment."""

    def __init__(self, rewrite: Rewrite, folder: Path) -> None:
        self._rewrite, self._folder = rewrite, folder
        self._members = self._bytes = 0

    def repack(self, source: Path, destination: Path, within: tuple[str, ...] = ()) -> None:
        with _opened(source) as archive, source.open("rb") as old, destination.open("wb") as new:
            entries = archive.infolist()
            self._count(entries, len(within))
            new.write(bytes(old.read(8).index(b"PK")))
            with zipfile.ZipFile(new, "w") as repacked:
                repacked.comment = archive.comment
                for entry in entries:
                    with self._contents(archive, entry, within) as path, path.open("rb") as contents:
                        header = _aligned(entry, _data_offset(old, entry), new.tell(), path.stat().st_size)
                        with repacked.open(header, "w") as member:
                            shutil.copyfileobj(contents, member)
                is_same = [each.CRC for each in repacked.infolist()] == [each.CRC for each in entries]
        if is_same:
            shutil.copyfile(source, destination)

    def _count(self, entries: list[zipfile.ZipInfo], nesting: int) -> None:
        self._members += len(entries)
        self._bytes += sum(entry.file_size for entry in entries)
        if self._members > MOST_MEMBERS or self._bytes > MOST_UNPACKED_BYTES or nesting >= MOST_NESTING:
            limits = f"{MOST_MEMBERS:,} members, {MOST_UNPACKED_BYTES:,} bytes unpacked and {MOST_NESTING} levels"
            raise InvalidModel(f"The bundle is over the limit of {limits}.")

    @contextmanager
    def _contents(self, archive: zipfile.ZipFile, entry: zipfile.ZipInfo, within: tuple[str, ...]) -> Iterator[Path]:
        is_part, place = _is_part(archive, entry), (*within, entry.filename)
        with TemporaryDirectory(dir=self._folder) as folder:
            given, made = Path(folder, "given"), Path(folder, "made")
            with archive.open(entry) as member, given.open("w+b") as file:
                shutil.copyfileobj(member, file)
                file.seek(0)
                is_nested = file.read(8).startswith(STARTS)
            if is_part and is_nested:
                self.repack(given, made, place)
            elif is_part:
                self._rewrite("/".join(place), given, made)
            yield made if is_part else given


def _data_offset(file: BinaryIO, entry: zipfile.ZipInfo) -> int:
    file.seek(entry.header_offset)
    return entry.header_offset + _LOCAL_HEADER.size + sum(_LOCAL_HEADER.unpack(file.read(_LOCAL_HEADER.size)))


def _aligned(entry: zipfile.ZipInfo, old_offset: int, header_offset: int, size: int) -> zipfile.ZipInfo:
    """The entry with an extra field, as zipalign writes it, that puts its data on as round an offset as before."""
    header = copy.copy(entry)
    header.file_size, header.compress_size, header.extra = size, size, b""
    alignment = min(old_offset & -old_offset, _LARGEST_ALIGNMENT)
    gap = -(header_offset + len(header.FileHeader(size * 1.05 > zipfile.ZIP64_LIMIT))) % alignment
    if gap and entry.compress_type == zipfile.ZIP_STORED:
        padding = (gap - _FIELD_HEADER.size) % alignment
        header.extra = _FIELD_HEADER.pack(_PADDING_FIELD, padding) + bytes(padding)
    return header
