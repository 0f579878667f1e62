"""The LiteRT converter's own optimizer: `python peer.py IN OUT`, in an environment that has litert-converter.

Prints the seconds that it took, without its imports.
"""

import sys
import time
from pathlib import Path

from litert_converter.mlir import ir, passmanager
from litert_converter.mlir._mlir_libs import converter_api_ext, model_utils_ext

PIPELINE = "builtin.module(func.func(tfl-optimize),canonicalize,cse)"

if __name__ == "__main__":
    source, destination = map(Path, sys.argv[1:])
    with ir.Context() as context:
        converter_api_ext.prepare_mlir_context(context)
        started = time.perf_counter()
        module = model_utils_ext.flatbuffer_to_mlir(source.read_bytes(), context)
        passmanager.PassManager.parse(PIPELINE).run(module.operation)
        destination.write_bytes(converter_api_ext.export_flatbuffer_to_bytes(module.operation))
        print(time.perf_counter() - started)
