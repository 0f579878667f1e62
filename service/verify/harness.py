"""What it takes to run a model and its rewritten versions side by side."""

import hashlib
from collections.abc import Sequence, Sized
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TypeVar

from api_schemas.options import DEFAULT_BUDGET
from service.formats import tflite
from service.formats.tflite import ModelFile
from service.interface.change import Samples
from service.ir.cost import multiply_adds
from service.ir.graph import Model
from service.runtimes.protocol import Call, Runtime
from service.runtimes.runner import Execution, Runner
from service.runtimes.timing import Entrant, Timing
from service.sandbox import Failed
from service.verify import noise
from service.verify.budget import Work, affordable
from service.verify.inputs.feeds import Feed, Inputs, why_not_fed
from service.verify.subjects import Subject, time_limit

_T = TypeVar("_T")


@dataclass(frozen=True)
class Harness:
    runner: Runner
    original: ModelFile
    inputs: Inputs
    scratch: Path
    budget: float = DEFAULT_BUDGET * 1e9
    """The work that one check may do, or one question to a back end."""

    @staticmethod
    def of(runner: Runner, original: ModelFile, scratch: Path, samples: Samples | None = None) -> "Harness":
        return Harness(runner, original, Inputs(original.model, samples or {}), scratch)

    @cached_property
    def seconds(self) -> float:
        """The time limit for a few calls, on the slowest kernels."""
        model = self.original.model
        work = sum(map(multiply_adds, model.ops())) / 2e7 + self.original.size / 1e7
        return 5 + work + sum(len(graph.ops) for graph in model.graphs) / 500

    @cached_property
    def work(self) -> Work:
        """What one run of every entry point of the original costs."""
        return Work.of(self.original.model.ops())

    def seconds_for(self, calls: Sized) -> float:
        return time_limit(self.seconds, len(calls))

    def write(self, model: Model) -> ModelFile:
        return ModelFile.temporary(model, self.scratch)

    def subject(self, runtime: Runtime, file: ModelFile, twins: Sequence[Runtime] = ()) -> Subject:
        """The file on that runtime. The same file on each of `twins` tells how much of a difference is rounding."""
        own = Subject.of_file(runtime, self._steady(file), self.runner, self.seconds)
        return replace(own, twins=[self.subject(twin, file) for twin in twins])

    def _steady(self, file: ModelFile) -> Path:
        """A form of the file that gives the same for the same inputs."""
        if not any(map(noise.can_stand_in_for, file.model.ops())):
            return file.path
        path = self.scratch / f"steady-{hashlib.sha256(bytes(file.path)).hexdigest()[:16]}.tflite"
        if not path.exists():
            tflite.write(noise.with_fixed_noise(file.model), path)
        return path

    def affordable(self, wanted: list[_T], share: float, least: int) -> list[_T]:
        """The first inputs, as far as that share of the budget pays for one run of each under XNNPACK."""
        return wanted[: affordable(wanted, share * self.budget, self.work.fast, least)]

    def plain_runs(self, wanted: Sequence[object], allowance: float) -> int:
        """How many of the wanted runs of a model the allowance pays for on LiteRT's plain kernels."""
        return affordable(wanted, allowance, self.work.plain, least=0)

    def run(self, runtime: Runtime, file: ModelFile, calls: Sequence[Call]) -> Execution | Failed:
        return self.runner.run(runtime, self._steady(file), calls, self.seconds_for(calls))

    def time(
        self, runtime: Runtime, files: Sequence[ModelFile], duration: float = 1, warm: bool = True
    ) -> list[Timing] | Failed:
        """The time of each file's main graph, on seeded inputs of the sizes that the file has."""
        if reason := next(filter(None, (why_not_fed(file.model) for file in files)), None):
            return Failed(reason, log="")
        entrants = [Entrant(runtime, file.path, Inputs(file.model).calls(file.model, [Feed()])[0]) for file in files]
        return self.runner.time(entrants, self.seconds, duration, warm)
