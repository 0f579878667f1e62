"""Export pretrained decoders without a cache, and distilgpt2 as ONNX with one, for `benchmarks.streaming`.

    python benchmarks/export_decoders.py FOLDER [NAME...]

It needs torch, transformers, litert-torch and onnx, best in an environment of their own.
"""

import sys
from functools import partial
from pathlib import Path

import litert_torch
import numpy as np
import torch
import transformers

GPT2, SMOLLM2, WHISPER = "distilbert/distilgpt2", "HuggingFaceTB/SmolLM2-135M-Instruct", "openai/whisper-tiny"
TEXTS = [
    "The ferry leaves the harbour at seven, and on a calm day it reaches the island before the shops have opened. ",
    "To make the dough, mix the flour with the salt, add the warm water, and leave it under a cloth for an hour. ",
    "Nobody in the village could remember who had planted the oak, but everybody had a story about climbing it. ",
    "A battery loses some of its capacity each time that it is charged, and it loses more when it is kept hot. ",
]


class Logits(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, input_ids, attention_mask):
        return {"logits": self.model(input_ids=input_ids, attention_mask=attention_mask, use_cache=False).logits}


class WhisperLogits(Logits):
    def forward(self, input_ids, audio):
        hidden = self.model.model.decoder(input_ids=input_ids, encoder_hidden_states=audio, use_cache=False)
        return {"logits": self.model.proj_out(hidden.last_hidden_state)}


class CachedLogits(Logits):
    def forward(self, input_ids, position_ids, *past):
        cache = transformers.DynamicCache(config=self.model.config)
        for layer, pair in enumerate(zip(past[::2], past[1::2], strict=True)):
            cache.update(*pair, layer)
        # One new position may see all earlier ones, so the mask is one number.
        mask = torch.zeros(1, 1, 1, 1)
        logits = self.model(input_ids, past_key_values=cache, position_ids=position_ids, attention_mask=mask).logits
        return logits, *(tensor for layer in cache.layers for tensor in (layer.keys, layer.values))


def _tokens(repository, length):
    tokenizer = transformers.AutoTokenizer.from_pretrained(repository)
    texts = ["".join((TEXTS * 8)[start:]) for start in range(len(TEXTS))]
    return np.array([[tokenizer(text).input_ids[:length]] for text in texts], np.int32)


def _save(module, samples, path):
    first = {name: torch.from_numpy(stack[0]) for name, stack in samples.items()}
    litert_torch.convert(module.eval(), sample_kwargs=first).export(str(path.with_suffix(".tflite")))
    np.savez(path.with_suffix(".npz"), **samples)


def _language_model(repository):
    return transformers.AutoModelForCausalLM.from_pretrained(repository, dtype=torch.float32)


def frozen(repository, length, path):
    ids = _tokens(repository, length)
    _save(Logits(_language_model(repository)), {"input_ids": ids, "attention_mask": np.ones_like(ids)}, path)


def whisper(path):
    model = transformers.WhisperForConditionalGeneration.from_pretrained(WHISPER, dtype=torch.float32)
    noise = torch.randn(len(TEXTS), 80, 3000, generator=torch.Generator().manual_seed(0))
    audio = model.model.encoder(noise).last_hidden_state[:, None].numpy()
    _save(WhisperLogits(model), {"input_ids": _tokens(WHISPER, 64), "audio": audio}, path)


def cached(path):
    model = _language_model(GPT2)
    config, one = model.config, torch.ones(1, 1, dtype=torch.int64)
    past = {
        f"past_{index}": torch.zeros(1, config.n_head, 3, config.n_embd // config.n_head)
        for index in range(2 * config.n_layer)
    }
    torch.onnx.export(
        CachedLogits(model).eval(),
        (one, one + 2, *past.values()),
        path.with_suffix(".onnx"),
        input_names=["input_ids", "position_ids", *past],
        dynamic_axes={name: {2: "past"} for name in past},
        dynamo=False,
    )


EXPORTS = {
    "distilgpt2_64": partial(frozen, GPT2, 64),
    "distilgpt2_256": partial(frozen, GPT2, 256),
    "distilgpt2_cached": cached,
    "smollm2_64": partial(frozen, SMOLLM2, 64),
    "whisper_decoder_64": whisper,
}

if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    with torch.no_grad():
        for name in sys.argv[2:] or EXPORTS:
            EXPORTS[name](folder / name)
