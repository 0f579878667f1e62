"""One pass of a model through a rewriting: rewrite, repair for the back end, check."""

from collections.abc import Callable
from pathlib import Path

from api_schemas import AcceleratorReport, Change, OptimizeOptions, Split, Verification
from service import report
from service.diagnosis import Diagnosis, Doctor, unasked
from service.diff import describe
from service.ir.graph import Model
from service.repair import repaired
from service.rewriting import Attempts, Rewriting
from service.verify import culprit, samples
from service.verify.backend import CannotAsk
from service.verify.checker import Checker, limits_for

Progress = Callable[[str], object]


class Pass:
    """It holds the candidate result, as each step leaves it."""

    def __init__(
        self,
        rewriting: Rewriting,
        model: Model,
        options: OptimizeOptions,
        folder: Path,
        samples_file: Path | None,
        memory_bytes: int,
    ) -> None:
        self.rewriting, self.options, self.folder = rewriting, options, folder
        self.origin = rewriting
        """That of the first pass."""
        self.pinned = list(map(describe.tensor_info, rewriting.pin(model)))
        self.interface_changes = rewriting.change_interface(model, folder)
        model = rewriting.load() if self.interface_changes else model
        self.given = samples.load(samples_file, model) if samples_file else {}
        self.limits = limits_for(model, rewriting.source.stat().st_size, memory_bytes)
        self.attempts = Attempts(rewriting, folder)
        self.candidate = self.attempts.first(model)
        self.verification = Verification(status="skipped")
        self.hit_limit = False
        self._earlier_changes: list[Change] = []
        self._checked: list[bool] | None = None
        self._examined: tuple[Doctor, Diagnosis] | str = "verify=false"

    def repair(self, progress: Progress) -> None:
        if not (self.options.verify and self.rewriting.target.is_accelerator):
            return
        if {op.device for op in self.candidate.model.ops()}.isdisjoint(
            {"", self.rewriting.target.name}
        ) and self.options.devices:
            self._examined = "the plan puts no op on it, so run the model without its delegate"
            return
        progress("asking the accelerator")
        doctor = None
        try:
            doctor = Doctor(self.rewriting.target, self.candidate.model, self.folder, self.limits, self.given)
            self.candidate, found = repaired(self.candidate, self.attempts, doctor)
            self._examined = doctor, found
        except CannotAsk as error:
            self._examined = str(error)
            self.candidate = self.attempts.replay() if doctor else self.candidate
        self.hit_limit |= doctor is not None and doctor.backend.hit_limit

    def check(self, progress: Progress) -> None:
        if not self.candidate.model.edited:
            self.verification = Verification(status="unchanged")
        elif self.options.verify:
            progress("checking on LiteRT")
            rewriting, options = self.rewriting, self.options
            checker = Checker(
                rewriting.load(),
                rewriting.source,
                self.folder,
                self.given,
                options.tolerance,
                self.limits,
                options.reround,
            )
            settled = culprit.settle(self.candidate, self.attempts.replay, checker)
            self.candidate, self._checked = settled.candidate, settled.verdict.rewrites_checked
            self.verification = report.verification(settled, checker)
            self.hit_limit |= checker.runner.hit_limit

    def follow(self, earlier: "Pass", between: list[Change]) -> None:
        """Answer for an earlier pass too."""
        self.origin = earlier.origin
        self.pinned = earlier.pinned + self.pinned
        self.interface_changes = earlier.interface_changes + self.interface_changes
        self.verification = report.together(earlier.verification, self.verification)
        self.hit_limit |= earlier.hit_limit
        self.candidate.journal.warnings += earlier.candidate.journal.warnings
        self._earlier_changes = earlier.changes() + between

    def changes(self) -> list[Change]:
        return self._earlier_changes + describe.changes(self.candidate.journal.rewrites, self._checked)

    def split(self) -> Split | None:
        """What the GPU accelerator took of the result."""
        return None if isinstance(self._examined, str) or self.verification.dropped else self._examined[1].answer.split

    def accelerator_report(self) -> AcceleratorReport | None:
        model, path, target = self.candidate.model, self.candidate.path, self.rewriting.target
        if not target.is_accelerator:
            return None
        if isinstance(self._examined, str):
            return unasked(target, model, self._examined)
        doctor, found = self._examined
        try:
            made = doctor.report(doctor.examine(model, path) if self.verification.dropped else found, path)
        except CannotAsk as error:
            return unasked(target, model, str(error))
        self.hit_limit |= doctor.backend.hit_limit
        return made
