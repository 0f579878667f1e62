"""Run models in an environment with an old tflite-runtime, or with today's: `python run_on_old_runtime.py MODEL...`.

Each reads `MODEL.in.npz`. Its outputs, with XNNPACK and then without, go to `MODEL.out.npz`, and errors to `MODEL.log`.
"""

import os
import signal
import sys
import traceback

import numpy as np

try:
    from tflite_runtime.interpreter import Interpreter, OpResolverType
except ImportError:
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

SECONDS = 20


def outputs(model, kernels):
    interpreter = Interpreter(model_path=model, num_threads=1, experimental_op_resolver_type=kernels)
    interpreter.allocate_tensors()
    for index, array in enumerate(np.load(f"{model}.in.npz").values()):
        interpreter.set_tensor(interpreter.get_input_details()[index]["index"], array)
    interpreter.invoke()
    return [interpreter.get_tensor(detail["index"]) for detail in interpreter.get_output_details()]


def run_in_a_child(model):
    """Old kernels abort on some models."""
    if child := os.fork():
        os.waitpid(child, 0)
        return
    try:
        signal.alarm(SECONDS)
        os.dup2(os.open(f"{model}.log", os.O_WRONLY | os.O_CREAT | os.O_TRUNC), 2)
        plain = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
        np.savez(f"{model}.out.npz", *outputs(model, OpResolverType.AUTO), *outputs(model, plain))
    except (RuntimeError, ValueError):
        traceback.print_exc(0)
    finally:
        os._exit(0)


if __name__ == "__main__":
    # numpy imports what it needs for archives only now, which spares every child that time.
    np.load(f"{sys.argv[1]}.in.npz")
    for path in sys.argv[1:]:
        run_in_a_child(path)
