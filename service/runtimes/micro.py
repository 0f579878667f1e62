"""TFLite Micro's interpreter, built for this machine. It calls the main graph only, and logs the arena that it took."""

from dataclasses import dataclass
from pathlib import Path

from service import extras
from service.ir.types import Array
from service.runtimes.protocol import Call


class MicroSession:
    is_whole = True

    def __init__(self, path: Path, arena_bytes: int, output_count: int) -> None:
        from tflite_micro import runtime

        self._interpreter = runtime.Interpreter.from_file(str(path), arena_size=arena_bytes)
        self._interpreter.print_allocations()
        self._output_count = output_count

    def feed(self, call: Call) -> None:
        for index, array in enumerate(call.inputs):
            self._interpreter.set_input(array, index)

    def invoke(self) -> None:
        self._interpreter.invoke()

    def read(self) -> list[Array]:
        return [self._interpreter.get_output(index).copy() for index in range(self._output_count)]


@dataclass(frozen=True)
class Micro:
    arena_bytes: int = 0
    output_count: int = 0
    name = "TFLite Micro"

    def fingerprint(self) -> str | None:
        release = extras.release("micro")
        return release and f"{release}, with reference kernels and this machine's pointers"

    def load(self, path: Path) -> MicroSession:
        return MicroSession(path, self.arena_bytes, self.output_count)
