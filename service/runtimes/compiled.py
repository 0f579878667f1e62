"""A session of LiteRT's `CompiledModel`, which takes options that its interpreter does not."""

from pathlib import Path
from typing import Any

from service.ir.types import Array
from service.runtimes.protocol import Call


class CompiledSession:
    def __init__(self, path: Path, options: Any) -> None:
        from ai_edge_litert.compiled_model import CompiledModel

        self._model = CompiledModel.from_file(str(path), options=options)
        self._call, self._index = Call(()), 0
        self._buffers: dict[str, list[Any]] = {}

    @property
    def is_whole(self) -> bool:
        return bool(self._model.is_fully_accelerated())

    def feed(self, call: Call) -> None:
        model, self._call = self._model, call
        self._index = index = 0 if call.signature is None else model.get_signature_index(call.signature)
        self._buffers = {"inputs": model.create_input_buffers(index), "outputs": model.create_output_buffers(index)}
        for buffer, array in zip(self._in_call_order("inputs"), call.inputs, strict=True):
            buffer.write(array.reshape(-1))

    def invoke(self) -> None:
        self._model.run_by_index(self._index, self._buffers["inputs"], self._buffers["outputs"])

    def read(self) -> list[Array]:
        pairs = zip(self._in_call_order("outputs"), self._call.output_templates, strict=True)
        return [buffer.read(like.size, like.dtype.type).reshape(like.shape) for buffer, like in pairs]

    def _in_call_order(self, side: str) -> list[Any]:
        if self._call.signature is None:
            return self._buffers[side]
        named = dict(zip(self._model.get_signature_by_index(self._index)[side], self._buffers[side], strict=True))
        return [named[name] for name in (self._call.input_names if side == "inputs" else self._call.output_names)]
