"""Files named by their SHA-256."""

from pathlib import Path


class BlobStore:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def path(self, sha256: str) -> Path:
        return self.folder / sha256[:2] / sha256

    def holds(self, sha256: str, size: int) -> bool:
        try:
            return self.path(sha256).stat().st_size == size
        except FileNotFoundError:
            return False

    def adopt(self, finished: Path, sha256: str) -> None:
        """Move in a file from the same file system, so that no reader sees half of it."""
        path = self.path(sha256)
        path.parent.mkdir(parents=True, exist_ok=True)
        finished.replace(path)
