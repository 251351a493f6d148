"""Saves Q, K and V of trained language models, for `inputs` in configs/peers/captured.yaml.

    pip install transformers
    python benchmarks/capture_attention.py

Each file holds one layer's tensors for a passage from Python's documentation, repeated to make a batch.
They take about 200 MB in all.
"""

from __future__ import annotations

import argparse
import importlib
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any
from unittest import mock

import torch
from safetensors.torch import save_file

# The model, the tokens in a passage, and the layers to keep.
MODELS = {
    "gpt2": ("openai-community/gpt2", 1024, (0, 4, 11)),
    "smollm2": ("HuggingFaceTB/SmolLM2-135M-Instruct", 2048, (2, 15, 28)),
}


def capture(name: str, length: int, layers: tuple[int, ...]) -> dict[int, list[torch.Tensor]]:
    """The layers' arguments to scaled_dot_product_attention."""
    transformers = importlib.import_module("transformers")
    model = transformers.AutoModel.from_pretrained(name, attn_implementation="sdpa").float()
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    text = "\n".join(topics.values())
    tokens = tokenizer(text, truncation=True, max_length=length, return_tensors="pt").input_ids
    attend, calls = torch.nn.functional.scaled_dot_product_attention, []

    def recording(*arguments: Any, **options: Any) -> torch.Tensor:
        calls.append([each.half() for each in arguments[:3]])
        return attend(*arguments, **options)

    with torch.no_grad(), mock.patch("torch.nn.functional.scaled_dot_product_attention", recording):
        model(tokens)
    return {layer: calls[layer] for layer in layers}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--folder", type=Path, default=Path(__file__).parents[1] / "configs/peers/captured")
    parser.add_argument("--batch", type=int, default=8)
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    for short, (name, length, layers) in MODELS.items():
        for layer, tensors in capture(name, length, layers).items():
            path = options.folder / f"{short}-layer{layer}.safetensors"
            batch = [each.repeat(options.batch, 1, 1, 1).contiguous() for each in tensors]
            save_file(dict(zip("qkv", batch, strict=True)), path)
            print(path, *(tuple(each.shape) for each in batch))


if __name__ == "__main__":
    main()
