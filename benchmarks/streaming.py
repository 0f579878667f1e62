"""Streamed decoders beside ONNX Runtime with its own cache: `python -m benchmarks.streaming FOLDER [NAMES]`.

`benchmarks/export_decoders.py` fills the folder. Each figure is the best of a few rounds of greedy decoding from the
first position to the last, in turns and on one thread. Neither side copies its states between steps.
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.common import MEMORY_BYTES
from benchmarks.full_size import optimized
from service import sandbox
from service.runtimes.litert import warm_up
from service.runtimes.runner import Runner

ROUNDS, PROMPT, SECONDS = 3, 8, 900


def on_litert(path):
    from ai_edge_litert.compiled_model import CompiledModel

    model = CompiledModel.from_file(str(path))
    signatures = model.get_signature_list()
    wanted = model.get_input_tensor_details("step_1")
    count = model.get_output_tensor_details("step_1")["logits"]["shape"][-1]
    given = {name: model.create_input_buffer_by_name("step_1", name) for name in wanted}
    taken = {name: model.create_output_buffer_by_name("step_1", name) for name in signatures["step_1"]["outputs"]}

    def decoder(sample):
        for name, each in wanted.items():
            given[name].write(np.full(each["shape"], "mask" in name, each["dtype"]))
        if "start" in signatures:
            (audio := model.create_input_buffer_by_name("start", "audio")).write(sample["audio"])
            model.run_by_name("start", {"audio": audio}, {name: given[name] for name in signatures["start"]["outputs"]})

        def scores(token, position):
            given["input_ids"].write(np.int32([token]))
            model.run_by_name("step_1", given, taken)
            for name in given.keys() & taken.keys():
                given[name], taken[name] = taken[name], given[name]
            return taken["logits"].read(count, np.float32)

        return scores

    return decoder


def on_onnx_runtime(path):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options)
    cached = session.get_inputs()[2:]

    def decoder(sample):
        past = {each.name: np.zeros([0 if size == "past" else size for size in each.shape], "f4") for each in cached}

        def scores(token, position):
            given = {"input_ids": np.int64([[token]]), "position_ids": np.int64([[position]])}
            logits, *present = session.run(None, given | past)
            past.update(zip(past, present, strict=True))
            return logits

        return scores

    return decoder


def greedy(scores, sample):
    tokens = sample["input_ids"][0, :PROMPT].tolist()
    for position in range(sample["input_ids"].shape[1]):
        best = int(scores(tokens[position], position).argmax())
        tokens += [best] * (position + 1 >= PROMPT)
    return tokens[:-1]


def frozen_run(path, sample, tokens):
    """The seconds of one call, and whether greedy decoding by the frozen model gives these tokens."""
    run, times = warm_up().Interpreter(str(path), num_threads=1).get_signature_runner(), []
    for _ in range(ROUNDS):
        started = time.thread_time()
        logits = run(**sample | {"input_ids": np.int32([tokens])})["logits"]
        times.append(time.thread_time() - started)
    return min(times), logits[0, PROMPT - 1 : -1].argmax(-1).tolist() == tokens[PROMPT:]


def lines(source, files):
    sample = {name: stack[0] for name, stack in np.load(source.with_suffix(".npz")).items()}
    decoders = {name: (on_onnx_runtime if path.suffix == ".onnx" else on_litert)(path) for name, path in files.items()}
    seconds, texts = {name: [] for name in files}, {}
    for name, decoder in [*decoders.items()] * ROUNDS:
        scores, started = decoder(sample), time.thread_time()
        texts[name] = greedy(scores, sample)
        seconds[name].append((time.thread_time() - started) / len(texts[name]))
    frozen, is_same = frozen_run(source, sample, texts["float"])
    return [
        f"{source.stem}: {1 / frozen:.1f} tokens/s as frozen; greedy text in float is the same: {is_same}",
        *(f"  {name:14}{1 / min(own):6.1f} tokens/s {frozen / min(own):6.1f}x" for name, own in seconds.items()),
    ]


def compared(source, scratch):
    files = {"float": scratch / "float.tflite", "dynamic": scratch / "dynamic.tflite"}
    optimized(source, files["float"], "--stream", "input_ids:1")
    optimized(source, files["dynamic"], "--stream", "input_ids:1", "--quantize", "dynamic")
    peer = source.with_name(f"{source.stem.rpartition('_')[0]}_cached.onnx")
    files |= {"ONNX Runtime": peer} if peer.exists() else {}
    outcome = Runner(MEMORY_BYTES).call("decoding", lambda: lines(source, files), SECONDS)
    return "\n".join(outcome.value) if isinstance(outcome, sandbox.Done) else outcome.reason


if __name__ == "__main__":
    for path in sorted(Path(sys.argv[1]).glob(f"{sys.argv[2] if sys.argv[2:] else '*'}.tflite")):
        with tempfile.TemporaryDirectory() as folder:
            print(compared(path, Path(folder)), flush=True)
