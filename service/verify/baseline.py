"""What a model gives for some calls, to hold other runs against."""

from collections.abc import Sequence

from service.formats.tflite import ModelFile
from service.runtimes.litert import PLAIN, XNNPACK
from service.runtimes.nudged import NudgedXnnpack
from service.runtimes.protocol import Call, Outputs, Runtime
from service.runtimes.runner import Execution
from service.sandbox import Failed
from service.verify.comparison import Comparison, Difference, Reference
from service.verify.harness import Harness
from service.verify.measure import Band

_PATIENCE = 4


class Baseline:
    def __init__(
        self, harness: Harness, file: ModelFile, calls: Sequence[Call], outputs: dict[Runtime, Outputs]
    ) -> None:
        self._harness, self._file, self.calls, self.outputs = harness, file, calls, outputs
        self._reference = Reference(outputs)
        # XNNPACK alone cannot tell how noisy the model is. These can, the cheaper one first, and run only if needed.
        self._twins: list[Runtime] = [NudgedXnnpack(), PLAIN] if list(outputs) == [XNNPACK] else []

    @staticmethod
    def of(harness: Harness, file: ModelFile, calls: Sequence[Call], with_plain: bool) -> "Baseline | Failed":
        """Run the file on LiteRT. Without `with_plain`, the plain kernels are tried only if XNNPACK fails."""
        first, second = (PLAIN, XNNPACK) if with_plain else (XNNPACK, PLAIN)
        runs = {first: harness.run(first, file, calls)}
        if isinstance(runs[first], Execution) == with_plain:
            runs[second] = harness.run(second, file, calls)
        outputs: dict[Runtime, Outputs] = {key: run.outputs for key, run in runs.items() if isinstance(run, Execution)}
        return (
            Baseline(harness, file, calls, outputs)
            if outputs
            else next(run for run in runs.values() if isinstance(run, Failed))
        )

    def compare(self, file: ModelFile, calls: Sequence[Call], band: Band) -> Comparison:
        """Make the same calls on another file, on each runtime that gave outputs, until one disagrees."""
        harness, differences = self._harness, []
        for runtime in self.outputs:
            run = harness.run(runtime, file, calls)
            if isinstance(run, Failed) and run.hit_limit:
                # The original kept to the limit, but a busy machine is a likelier cause than a rewrite.
                run = harness.runner.run(runtime, file.path, calls, _PATIENCE * harness.seconds_for(calls))
            if isinstance(run, Failed):
                return Comparison(failure=f"the result does not run on {runtime.name}: {run.reason}")
            differences += self.differences(runtime, run.outputs, band)
            if any(each.is_wrong for each in differences):
                break
        return Comparison(differences)

    def differences(self, runtime: Runtime, actual: Outputs, band: Band) -> list[Difference]:
        """How far these outputs of the same calls are from the baseline's."""
        values = [call.output_values(self._file.model) for call in self.calls]
        found = self._reference.differences(runtime, actual, values, band)
        while self._twins and any(each.is_wrong for each in found):
            twin = self._twins.pop(0)
            if isinstance(run := self._harness.run(twin, self._file, self.calls), Execution):
                self._reference = Reference({**self.outputs, twin: run.outputs})
                found = self._reference.differences(runtime, actual, values, band)
        return found
