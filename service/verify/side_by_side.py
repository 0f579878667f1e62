"""Running two versions of a region in one sandbox, and measuring there. Inner tensors are too large to bring out."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from service.formats.tflite import ModelFile
from service.ir.graph import Value
from service.ir.types import Array
from service.runtimes import protocol
from service.runtimes.protocol import Call, Runtime, Session
from service.sandbox import Done, Failed
from service.verify.comparison import Comparison, Difference
from service.verify.harness import Harness
from service.verify.measure import Band
from service.verify.tally import Reading, Tally

Tensors = Mapping[int, Array]
"""The contents of some tensors, by their ids."""


@dataclass(frozen=True)
class SideBySide:
    harness: Harness
    old: ModelFile
    new: ModelFile
    values: Sequence[Value]
    """The original's tensors that the outputs of both stand for."""
    band: Band
    inputs: Callable[[], Iterator[Tensors]]
    """It gives the regions' inputs for each run. It is called in the sandbox, so it may run a model itself."""
    seconds: float

    def compare(self, runtimes: Sequence[Runtime]) -> Comparison | None:
        """The comparison on those runtimes that run the old region, or None if none does."""
        outcome = self._call(partial(self._readings, runtimes), self.seconds * len(runtimes))
        if isinstance(outcome, Done):
            found = zip(runtimes, outcome.value, strict=True)
            return Comparison(
                [
                    Difference(value, runtime, self.band.tolerance, *reading)
                    for runtime, readings in found
                    for value, reading in zip(self.values, readings, strict=True)
                ]
            )
        sound = [each for each in runtimes if isinstance(self._call(partial(self._run_old, each), self.seconds), Done)]
        if len(sound) < len(runtimes):
            return self.compare(sound) if sound else None
        return (
            None if outcome.hit_limit else Comparison(failure=f"a region of the result does not run: {outcome.reason}")
        )

    def _call(self, function: Callable[[], list[list[Reading]]], seconds: float) -> Done[list[list[Reading]]] | Failed:
        return self.harness.runner.call("LiteRT", function, seconds)

    def _run_old(self, runtime: Runtime) -> list[list[Reading]]:
        session = runtime.load(self.old.path)
        for tensors in self.inputs():
            run(session, self.old, tensors)
        return []

    def _readings(self, runtimes: Sequence[Runtime]) -> list[list[Reading]]:
        olds, news = ([runtime.load(file.path) for runtime in runtimes] for file in (self.old, self.new))
        tallies = [[Tally(value, self.band) for value in self.values] for _ in runtimes]
        for tensors in self.inputs():
            expected = [run(session, self.old, tensors) for session in olds]
            for own, session, wanted, twins in zip(tallies, news, expected, expected[::-1], strict=True):
                for tally, *arrays in zip(own, wanted, run(session, self.new, tensors), twins, strict=True):
                    tally.add(*arrays)
        return [[tally.reading() for tally in own] for own in tallies]


def run(session: Session, file: ModelFile, tensors: Tensors) -> list[Array]:
    """Run the file's main graph on those of the tensors that are its inputs."""
    return protocol.run(session, Call([tensors[value.id] for value in file.model.graphs[0].inputs]))
