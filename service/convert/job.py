"""What every importer is given, and what it returns."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from api_schemas import InspectOptions
from service.convert.reference import Explain, FrameworkRun, MakeCalls, NotCompared
from service.runtimes.protocol import Runtime
from service.runtimes.runner import Runner


@dataclass(frozen=True)
class ImportJob:
    source: Path
    input_format: str
    destination: Path
    """The .tflite goes here. Other files of the job may go beside it."""
    options: InspectOptions
    runner: Runner
    make_calls: MakeCalls


class Original(NamedTuple):
    """The caller's own file, with a runtime that runs it as an app would. It takes the conversion's calls."""

    runtime: Runtime
    path: Path


@dataclass(frozen=True)
class Imported:
    """A graph as a .tflite file, with what is needed to answer for the conversion."""

    path: Path
    input_format: str
    expected: FrameworkRun | NotCompared
    pins: Sequence[str] = ()
    """The devices that the graph names for its ops, in the form of the option `pin`."""
    explain: Explain | None = None
    original: Original | None = None
    is_cut: bool = False
    """Whether the importer has carried out `inputs`, `outputs` and `fix`, so that what they remove needed no form."""
    notes: Sequence[str] = ()
    """Each says in what the conversion is narrower than its source."""
