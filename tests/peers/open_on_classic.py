"""Open models on the classic GPU delegate that mediapipe 0.10.14 holds: `python open_on_classic.py MODEL...`.

It runs in that wheel's environment. What the delegate says about each model goes to `MODEL.log`.
"""

import os
import signal
import sys
from pathlib import Path
from unittest import mock

SECONDS = 60
GRAPH = """
input_stream: "in"
output_stream: "out"
node {
  calculator: "InferenceCalculatorGl"
  input_stream: "TENSORS:in"
  output_stream: "TENSORS:out"
  options { [mediapipe.InferenceCalculatorOptions.ext] { delegate { gpu {} } model_path: "PATH" } }
}
"""


def open_in_a_child(mediapipe, path):
    """The delegate aborts on some models."""
    if child := os.fork():
        os.waitpid(child, 0)
        return
    try:
        signal.alarm(SECONDS)
        os.dup2(os.open(f"{path}.log", os.O_WRONLY | os.O_CREAT | os.O_TRUNC), 2)
        graph = mediapipe.CalculatorGraph(graph_config=GRAPH.replace("PATH", str(Path(path).resolve())))
        graph.start_run()
        graph.wait_until_idle()
        os.write(2, b"It has opened.\n")
    finally:
        os._exit(0)


def main(paths):
    os.environ["EGL_PLATFORM"] = "surfaceless"
    # The wheel imports these for drawing and audio, which are not needed here.
    sys.modules.update(
        dict.fromkeys(["cv2", "jax", "matplotlib", "matplotlib.pyplot", "sounddevice"], mock.MagicMock())
    )
    import mediapipe
    import mediapipe.calculators.tensor.inference_calculator_pb2

    for path in paths:
        open_in_a_child(mediapipe, path)


if __name__ == "__main__":
    main(sys.argv[1:])
