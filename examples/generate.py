"""Generate text greedily with a streamed decoder.

    graphopt optimize distilgpt2.tflite -o streamed.tflite --stream input_ids:1 --chunk 1,8
    python examples/generate.py streamed.tflite "The ferry leaves at" --tokenizer tokenizer.json

With `--tokenizer` it needs the package `tokenizers`. Without it, the prompt and the answer are token ids.
"""

import argparse

import numpy as np
from ai_edge_litert.compiled_model import CompiledModel


class Decoder:
    """Each state has two buffers, which take turns as input and output, so the app never copies a cache."""

    def __init__(self, path, tokens_input):
        self.model, self.tokens_input = CompiledModel.from_file(path), tokens_input
        signatures = self.model.get_signature_list()
        self.sizes = [int(key.removeprefix("step_")) for key in signatures if key.startswith("step_")]
        states = {n: d for n, d in self.model.get_input_tensor_details("step_1").items() if n.startswith("state_")}
        self.states = {
            name: self._filled("step_1", name, np.zeros(d["shape"], d["dtype"])) for name, d in states.items()
        }
        self.spare = {name: self.model.create_output_buffer_by_name("step_1", name) for name in states}
        if "start" in signatures:
            self.model.run_by_name("start", {}, {name: self.states[name] for name in signatures["start"]["outputs"]})

    def _filled(self, key, name, array):
        buffer = self.model.create_input_buffer_by_name(key, name)
        buffer.write(array)
        return buffer

    def step(self, tokens):
        """The scores of the token after these."""
        key, given = f"step_{len(tokens)}", dict(self.states)
        for name, details in self.model.get_input_tensor_details(key).items():
            if name not in self.states:
                # Any other input is a mask, and no position here is padding.
                numbers = tokens if name == self.tokens_input else [1] * len(tokens)
                given[name] = self._filled(key, name, np.array(numbers, details["dtype"]))
        [(name, details)] = (each for each in self.model.get_output_tensor_details(key).items() if each[0] not in given)
        logits = self.model.create_output_buffer_by_name(key, name)
        self.model.run_by_name(key, given, {name: logits, **self.spare})
        self.states, self.spare = self.spare, self.states
        return logits.read(int(np.prod(details["shape"])), np.float32)[-details["shape"][-1] :]

    def generate(self, prompt, count):
        """The longest steps that fit take the prompt, and `step_1` takes each new token."""
        pending = list(prompt)
        for _ in range(count):
            while pending:
                size = max(size for size in self.sizes if size <= len(pending))
                scores, pending = self.step(pending[:size]), pending[size:]
            pending = [int(scores.argmax())]
            yield pending[0]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("prompt")
    parser.add_argument("--tokenizer", help="the model's tokenizer.json")
    parser.add_argument("--count", type=int, default=20, help="new tokens; the report gives the longest sequence")
    parser.add_argument("--input", default="input_ids", help="the name of the input for the tokens")
    given = parser.parse_args()
    decoder = Decoder(given.model, given.input)
    if given.tokenizer:
        from tokenizers import Tokenizer

        tokenizer = Tokenizer.from_file(given.tokenizer)
        print(given.prompt + tokenizer.decode(list(decoder.generate(tokenizer.encode(given.prompt).ids, given.count))))
    else:
        print(*decoder.generate(map(int, given.prompt.split()), given.count))


if __name__ == "__main__":
    main()
