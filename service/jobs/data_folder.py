"""Keeping the data folder from the machine's other accounts."""

import os
import stat
from contextlib import suppress
from pathlib import Path
from typing import get_args

from service.jobs.store import Table

_OURS = {*get_args(Table), "blobs", "incoming"}


def make_private(folder: Path) -> None:
    """Close what is there, and whatever this process and its children make from now on.

    A group that may write to the folder keeps its rights, since an operator runs the API and the workers under two
    accounts that way. A folder that also holds other things, as /tmp does, keeps its own mode.
    """
    folder.mkdir(0o700, parents=True, exist_ok=True)
    mode = folder.stat().st_mode
    is_shared = mode & stat.S_IWGRP and not mode & stat.S_IWOTH
    closed = stat.S_IRWXO if is_shared else stat.S_IRWXO | stat.S_IRWXG
    os.umask(closed)
    names = {path.name for path in folder.iterdir()} - {"lost+found"}
    is_only_ours = names <= _OURS and not mode & stat.S_ISVTX
    for path in [folder / name for name in names & _OURS] + [folder] * is_only_ours:
        # A volume may be root's, or read-only for now.
        with suppress(OSError):
            path.chmod(stat.S_IMODE(path.stat().st_mode) & ~closed)
