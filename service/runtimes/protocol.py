"""What every runtime offers. Loading and running may crash or hang, so both belong in the sandbox."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from service.ir.graph import Model, Signature, Value
from service.ir.types import Array

Outputs = list[list[Array]]
"""The outputs of each call in a sequence of calls."""


@dataclass(frozen=True, eq=False)
class Call:
    """One run of the main graph or, with `signature`, of that signature."""

    inputs: Sequence[Array]
    signature: str | None = None
    input_names: Sequence[str] = ()
    output_names: Sequence[str] = ()
    output_templates: Sequence[Array] = ()
    """These have the outputs' types and shapes, for a runtime that cannot tell them itself."""
    label: str = ""
    """The inputs in words, if they are so unusual that a report of a fault should name them."""

    @staticmethod
    def of(signature: Signature, arrays: Sequence[Array]) -> "Call":
        """The arrays must be in the order of the signature's inputs."""
        inputs, outputs = ([name for name, _ in side] for side in (signature.inputs, signature.outputs))
        return Call(arrays, signature.key, inputs, outputs)

    @property
    def is_empty(self) -> bool:
        """Whether an input has no elements."""
        return any(array.size == 0 for array in self.inputs)

    def input_values(self, model: Model) -> list[Value]:
        signature = self.signature_in(model)
        return [value for _, value in signature.inputs] if signature else model.graphs[0].inputs

    def output_values(self, model: Model) -> list[Value]:
        signature = self.signature_in(model)
        return [value for _, value in signature.outputs] if signature else model.graphs[0].outputs

    def signature_in(self, model: Model) -> Signature | None:
        return next((signature for signature in model.signatures if signature.key == self.signature), None)


class Session(Protocol):
    """A model that a runtime has loaded. Calls share its state."""

    @property
    def is_whole(self) -> bool:
        """Whether the runtime runs every op itself, and leaves none to a fallback."""

    def feed(self, call: Call) -> None: ...

    def invoke(self) -> None: ...

    def read(self) -> list[Array]: ...


class Runtime(Protocol):
    @property
    def name(self) -> str:
        """The words that a report uses for it, in the middle of a sentence."""

    def fingerprint(self) -> str | None:
        """The release or the device that answers on this machine, or None if nothing does."""

    def load(self, path: Path) -> Session: ...


def run(session: Session, call: Call) -> list[Array]:
    session.feed(call)
    session.invoke()
    return session.read()
