"""Prints the fine-tuning example's `logits.json`: distilgpt2's logits, in f64.

It needs PyTorch and transformers. The weights are those of `distilbert/distilgpt2`, by
Hugging Face, under the Apache 2.0 licence.
"""

import json
from importlib.metadata import version

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

MODEL = "distilbert/distilgpt2"
TEXT = "The saw cut 3 mm into the wood,\n and left a slot."
EVERY = 499


def main() -> None:
    tokens = AutoTokenizer.from_pretrained(MODEL)(TEXT)["input_ids"]
    model = AutoModelForCausalLM.from_pretrained(MODEL).double().eval()
    with torch.no_grad():
        logits = model(torch.tensor([tokens])).logits[0, :, ::EVERY].tolist()
    reference = {
        "model": MODEL,
        "made_by": {name: version(name) for name in ("transformers", "torch")},
        "text": TEXT,
        "tokens": tokens,
        "every": EVERY,
        "logits": [[round(value, 5) for value in row] for row in logits],
    }
    print(json.dumps(reference))


if __name__ == "__main__":
    main()
