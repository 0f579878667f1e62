"""Compiling a model with Arm's Vela, to learn what it leaves on the CPU. No NPU runs it."""

import csv
import io
import re
import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import ClassVar

from service import extras
from service.formats import tflite
from service.formats.tflite import ModelFile
from service.ir.naming import NUMBERED, numbered
from service.ir.text import printable
from service.sandbox import Failed
from service.verify import backend
from service.verify.backend import Answer, Backend, State
from service.verify.harness import Harness

_COUNT = re.compile(r"(CPU|NPU) operators = (\d+)")
_ON_CPU = re.compile(r"CPU: \S+ = (t\d+t)")
_REASON = re.compile(r"ofm: '(t\d+t)[^\n]*\s+Reason: ([^\n]*)")


def _compile(path: Path, npu: str) -> None:
    from ethosu.vela import vela

    sys.stdout = io.TextIOWrapper(io.FileIO(1, "w", closefd=False), write_through=True)
    try:
        status = vela.main(
            [str(path), "--output-dir", str(path.parent), "--accelerator-config", npu, "--show-cpu-operations"]
        )
    except Exception as error:
        raise RuntimeError(f"it crashes with {error!r}") from error
    if status:
        raise RuntimeError("it reports an error")


class Vela(Backend):
    title = "Vela"
    success = "Vela puts the whole model on the NPU. It was compiled, not run on one."
    missing = f"it needs {extras.how_to_install('ethos-u')}"
    figure_labels: ClassVar = {
        "cpu_ops": "Vela's CPU operators",
        "npu_ops": "Vela's NPU operators",
        "cycles": "Estimated NPU cycles",
        "sram_bytes": "SRAM bytes",
    }

    arena_figure = "sram_bytes"

    def __init__(self, npu: str) -> None:
        self.npu = npu

    def fingerprint(self) -> str | None:
        release = extras.release("ethos-u")
        return release and f"{release}, for {self.npu}"

    def ask(self, harness: Harness, file: ModelFile, as_given: Answer | None = None) -> Answer:
        with tempfile.TemporaryDirectory(dir=harness.scratch) as folder, numbered(file.model) as values:
            tflite.write(file.model, named := Path(folder, "model.tflite"))
            outcome = harness.runner.call(self.title, partial(_compile, named, self.npu), backend.time_limit(harness))
            summaries = [table.read_text().splitlines() for table in Path(folder).glob("*summary*.csv")]

        def with_names(text: str) -> str:
            return re.sub(
                NUMBERED, lambda name: printable(values[name[0]].name) if name[0] in values else name[0], text
            )

        if isinstance(outcome, Failed) and outcome.hit_limit:
            return Answer.cut_short(outcome)
        if isinstance(outcome, Failed):
            said = [line.strip() for line in outcome.log.splitlines() if "error" in line.lower()]
            return Answer(State.FAILS, failure=with_names(said[-1] if said else outcome.reason)[:300])
        figures = {f"{side.lower()}_ops": int(count) for side, count in _COUNT.findall(outcome.log)}
        for row in (row for lines in summaries for row in csv.DictReader(lines)):
            figures["cycles"] = int(float(row["cycles_total"]))
            figures["sram_bytes"] = int(float(row["sram_memory_used"]) * 1024)
        reasons = dict(_REASON.findall(outcome.log))
        faults = {
            op: with_names(reasons.get(name, "it gives no reason").strip())
            for name in _ON_CPU.findall(outcome.log)
            if name in values and (op := values[name].producer)
        }
        state = State.PARTIAL if figures["cpu_ops"] else State.RIGHT
        return Answer(state, faults=faults, figures=figures, cost=(figures["cpu_ops"], figures.get("cycles", 0)))
