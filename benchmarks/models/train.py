"""Trains a model with random weights on random data: python train.py llama|small-llama|gpt2|vit

Without a GPU the models are cut down, so that the loop can be tried anywhere.
"""

import sys
from collections.abc import Callable
from typing import Any

import torch

ON_GPU = torch.cuda.is_available()
DEVICE = "cuda" if ON_GPU else "cpu"
# The kind of model, what differs from its default config, and the batch's shape.
LANGUAGE_MODELS: dict[str, tuple[str, dict[str, Any], tuple[int, int]]] = {
    "llama": (
        "llama",
        {"hidden_size": 2048, "intermediate_size": 5632, "num_attention_heads": 16, "num_key_value_heads": 4},
        (2, 8192),
    ),
    "small-llama": (
        "llama",
        {"hidden_size": 1024, "intermediate_size": 2816, "num_attention_heads": 8},
        (2, 1024),
    ),
    "gpt2": ("gpt2", {}, (16, 1024)),
}
Loss = Callable[[], Any]


def language_model(name: str) -> tuple[torch.nn.Module, Loss]:
    """Its weights are bfloat16."""
    import transformers  # type: ignore[import-not-found]

    kind, sizes, shape = LANGUAGE_MODELS[name]
    if kind == "llama":
        sizes = sizes | {"num_hidden_layers": 8, "max_position_embeddings": shape[1]}
    if not ON_GPU:
        narrow = {"hidden_size": 192, "intermediate_size": 256, "num_hidden_layers": 2, "vocab_size": 512}
        sizes, shape = sizes | narrow, (2, 32)
    config = transformers.AutoConfig.for_model(kind, **sizes)
    with torch.device(DEVICE):
        model = transformers.AutoModelForCausalLM.from_config(config).bfloat16()
        tokens = torch.randint(config.vocab_size, shape)
    return model, lambda: model(input_ids=tokens, labels=tokens).loss


def vision_model() -> tuple[torch.nn.Module, Loss]:
    """Its weights are float32, and it runs under autocast."""
    import timm  # type: ignore[import-not-found]

    batch, sizes = (256, {}) if ON_GPU else (2, {"depth": 2, "embed_dim": 96})
    with torch.device(DEVICE):
        model = timm.create_model("vit_base_patch16_224", **sizes)
        images, labels = torch.randn(batch, 3, 224, 224), torch.randint(1000, (batch,))

    def loss() -> torch.Tensor:
        with torch.autocast(DEVICE, torch.bfloat16):
            return torch.nn.functional.cross_entropy(model(images), labels)

    return model, loss


if __name__ == "__main__":
    model, loss = vision_model() if sys.argv[1] == "vit" else language_model(sys.argv[1])
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5)
    while True:
        loss().backward()
        optimizer.step()
        optimizer.zero_grad()
