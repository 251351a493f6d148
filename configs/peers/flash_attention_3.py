"""FlashAttention-3 as a peer. It is no dependency: where it is not installed, its cases are skipped."""

import importlib
import importlib.util

import torch

from slurmbench import Unsupported

# The interface of the official build, and that of the wheel fa3-fwd, which has the forward pass only.
MODULES = ("flash_attn_interface", "fa3_fwd_interface")


def _interface(point, device):
    installed = [name for name in MODULES if importlib.util.find_spec(name)]
    if not installed:
        raise Unsupported("FlashAttention-3 is not installed")
    if device.type != "cuda" or torch.cuda.get_device_capability(device) != (9, 0):
        raise Unsupported("FlashAttention-3 is measured on Hopper only")
    if point["dtype"] == "float32" or point["head_dim"] > 256 or point["head_dim"] % 8:
        raise Unsupported("FlashAttention-3 needs 16 bits, and a head_dim that is a multiple of 8, up to 256")
    plain = point["dtype"] == "bfloat16" and point["mask"] != "local"
    if installed[0] == "fa3_fwd_interface" and not (plain and point.get("direction", "forward") == "forward"):
        raise Unsupported("the wheel fa3-fwd has only the forward pass in bfloat16, with no window")
    return importlib.import_module(installed[0])


def _options(point):
    reach = point["window"] - 1 if point["mask"] == "local" else -1
    return {
        "softmax_scale": point["scale"],
        "causal": point["mask"] == "causal",
        "window_size": (reach, reach),
    }


def dense(point, device):
    attend, options = _interface(point, device).flash_attn_func, _options(point)
    return lambda *tensors: attend(*(each.transpose(1, 2) for each in tensors), **options).transpose(1, 2)


def ragged(point, device, cu_seqlens_q, cu_seqlens_k):
    attend, options = _interface(point, device).flash_attn_varlen_func, _options(point)
    longest = int(cu_seqlens_q.diff().max()), int(cu_seqlens_k.diff().max())
    # It loads whole tiles, and would multiply the spare rows of NaN by zero. Cutting them off copies nothing.
    used = int(cu_seqlens_k[-1])
    return lambda q, k, v, *starts: attend(q, k[:used], v[:used], *starts, *longest, **options)
