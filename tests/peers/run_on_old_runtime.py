"""Runs in an environment with an old tflite-runtime: `MODEL INPUTS.npz OUTPUTS.npz`."""

import sys

import numpy as np
from tflite_runtime.interpreter import Interpreter

model, inputs, outputs = sys.argv[1:]
interpreter = Interpreter(model_path=model, num_threads=1)
interpreter.allocate_tensors()
for index, array in enumerate(np.load(inputs).values()):
    interpreter.set_tensor(interpreter.get_input_details()[index]["index"], array)
interpreter.invoke()
np.savez(outputs, *(interpreter.get_tensor(detail["index"]) for detail in interpreter.get_output_details()))
