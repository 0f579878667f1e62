"""Generate text greedily with a streamed decoder.

    graphopt optimize distilgpt2.tflite -o streamed.tflite --stream input_ids:1 --chunk 1,8
    python examples/generate.py streamed.tflite "The ferry leaves at" --tokenizer tokenizer.json

With `--tokenizer` it needs the package `tokenizers`. Without it, the prompt and the answer are token ids.
"""

import argparse

import numpy as np
from ai_edge_litert.interpreter import Interpreter


def generate(path, prompt, count, tokens_input="input_ids"):
    """The next tokens. The longest steps that fit take the prompt, and `step_1` takes each new token."""
    interpreter = Interpreter(path)
    keys = interpreter.get_signature_list()
    steps = {int(key.removeprefix("step_")): interpreter.get_signature_runner(key) for key in keys if "step_" in key}
    wanted = steps[1].get_input_details()
    states = {name: np.zeros(each["shape"], each["dtype"]) for name, each in wanted.items() if "state_" in name}
    if "start" in keys:
        states |= interpreter.get_signature_runner("start")()
    pending = list(prompt)
    for _ in range(count):
        while pending:
            size = max(size for size in steps if size <= len(pending))
            # Any other input is a mask, and no position here is padding.
            given = {name: np.ones((1, size), each["dtype"]) for name, each in wanted.items() if name not in states}
            given[tokens_input][0], pending = pending[:size], pending[size:]
            outputs = steps[size](**given, **states)
            states = {name: outputs.pop(name) for name in states}
        [logits] = outputs.values()
        pending = [int(logits[0, -1].argmax())]
        yield pending[0]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("prompt")
    parser.add_argument("--tokenizer", help="the model's tokenizer.json")
    parser.add_argument("--count", type=int, default=20, help="new tokens; the report gives the longest sequence")
    parser.add_argument("--input", default="input_ids", help="the name of the input for the tokens")
    given = parser.parse_args()
    if given.tokenizer:
        from tokenizers import Tokenizer

        tokenizer = Tokenizer.from_file(given.tokenizer)
        tokens = generate(given.model, tokenizer.encode(given.prompt).ids, given.count, given.input)
        print(given.prompt + tokenizer.decode(list(tokens)))
    else:
        print(*generate(given.model, map(int, given.prompt.split()), given.count, given.input))


if __name__ == "__main__":
    main()
