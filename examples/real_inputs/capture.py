"""Saves Q, K and V of two layers of GPT-2 beside this file. Needs: pip install transformers"""

import argparse
import inspect
from pathlib import Path

import torch
from safetensors.torch import save_file
from transformers import AutoModel, AutoTokenizer

MODEL, LAYERS, TOKENS = "openai-community/gpt2", (0, 6), 1024

captured = []
attention = torch.nn.functional.scaled_dot_product_attention


def recording(q, k, v, *arguments, **options):
    captured.append({"q": q.contiguous(), "k": k.contiguous(), "v": v.contiguous()})
    return attention(q, k, v, *arguments, **options)


torch.nn.functional.scaled_dot_product_attention = recording
text = inspect.getsource(argparse)  # any long text will do
tokens = AutoTokenizer.from_pretrained(MODEL)(text, truncation=True, max_length=TOKENS, return_tensors="pt")
with torch.no_grad():
    AutoModel.from_pretrained(MODEL, attn_implementation="sdpa")(**tokens)
for layer in LAYERS:
    save_file(captured[layer], Path(__file__).with_name(f"layer{layer}.safetensors"))
