"""What it takes to run a model and its rewritten versions side by side."""

from collections.abc import Iterable, Sequence, Sized
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from api_schemas.options import DEFAULT_BUDGET
from service.formats.tflite import ModelFile
from service.ir.cost import multiply_adds
from service.ir.graph import Model, Value
from service.runtimes.litert import PLAIN, XNNPACK
from service.runtimes.protocol import Call, Outputs, Runtime
from service.runtimes.runner import Execution, Runner
from service.sandbox import Failed
from service.verify.budget import Work
from service.verify.comparison import Comparison, Difference, Reference
from service.verify.feeds import Feed, Inputs, why_not_fed
from service.verify.measure import Band
from service.verify.samples import Samples

_CALLS_IN_ONE_LIMIT = 8
_PATIENCE = 4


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
        return self.seconds * max(len(calls) / _CALLS_IN_ONE_LIMIT, 1)

    def write(self, model: Model) -> ModelFile:
        return ModelFile.temporary(model, self.scratch)

    def run(self, runtime: Runtime, file: ModelFile, calls: Sequence[Call]) -> Execution | Failed:
        return self.runner.run(runtime, file.path, calls, self.seconds_for(calls))

    def time(self, runtime: Runtime, files: Sequence[ModelFile], duration: float = 1) -> list[float] | Failed:
        """The best time of each file's main graph, in seconds, on seeded inputs of the sizes that the file has."""
        if reason := why_not_fed(self.original.model):
            return Failed(reason, log="")
        entrants = [(file.path, Inputs(file.model).calls(file.model, [Feed()])[0]) for file in files]
        return self.runner.time(runtime, entrants, self.seconds, duration)

    def reference(self, file: ModelFile, calls: Sequence[Call], with_plain: bool = True) -> Reference | Failed:
        """The file's outputs on those of LiteRT's kernels that run it.

        Without `with_plain`, the plain kernels are tried only if XNNPACK fails.
        """
        first, second = (PLAIN, XNNPACK) if with_plain else (XNNPACK, PLAIN)
        runs = {first: self.run(first, file, calls)}
        if isinstance(runs[first], Execution) == with_plain:
            runs[second] = self.run(second, file, calls)
        outputs: dict[Runtime, Outputs] = {key: run.outputs for key, run in runs.items() if isinstance(run, Execution)}
        return Reference(outputs) if outputs else next(run for run in runs.values() if isinstance(run, Failed))

    def with_noise(self, reference: Reference, file: ModelFile, calls: Sequence[Call]) -> Reference:
        """The reference with the plain kernels' outputs too, which tell how far LiteRT's own kernels differ."""
        run = None if PLAIN in reference.outputs else self.run(PLAIN, file, calls)
        return Reference({**reference.outputs, PLAIN: run.outputs}) if isinstance(run, Execution) else reference

    def compare(
        self,
        reference: Reference,
        file: ModelFile,
        calls: Sequence[Call],
        values: Sequence[Sequence[Value]],
        band: Band,
        runtimes: Iterable[Runtime],
    ) -> Comparison:
        """Run the file on each of the runtimes, until one disagrees with the reference. `values` names the outputs."""
        differences: list[Difference] = []
        for runtime in runtimes:
            run = self.run(runtime, file, calls)
            if isinstance(run, Failed) and run.hit_limit:
                # The original kept to the limit, but a busy machine is a likelier cause than a rewrite.
                run = self.runner.run(runtime, file.path, calls, _PATIENCE * self.seconds_for(calls))
            if isinstance(run, Failed):
                return Comparison(failure=f"the result does not run on {runtime.name}: {run.reason}")
            differences += reference.differences(runtime, run.outputs, values, band)
            if any(each.is_wrong for each in differences):
                break
        return Comparison(differences)
