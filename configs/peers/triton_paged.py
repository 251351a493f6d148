"""The Triton kernels of vLLM and SGLang for paged decoding. One that is not installed is skipped.

Each is given its index tables and scratch outside the timing, as a server makes them once for all layers.
`splits` is the most parts that a sequence's keys are cut into.
"""

import torch

from slurmbench import Unsupported


def _scale(point):
    return point["scale"] or point["head_dim"] ** -0.5


def vllm(point, device, splits):
    try:
        from vllm.v1.attention.ops.triton_unified_attention import unified_attention
    except ImportError as error:
        raise Unsupported(f"vLLM is not installed ({error})") from None
    batch, width = point["batch"], 2 ** (point["head_dim"] - 1).bit_length()
    parts = batch, point["heads"], splits
    options = {
        "cu_seqlens_q": torch.arange(batch + 1, dtype=torch.int32, device=device),
        "max_seqlen_q": 1,
        "max_seqlen_k": point["seq_len"],
        "softmax_scale": _scale(point),
        "causal": True,
        "window_size": (-1, -1),
        "softcap": 0,
        **dict.fromkeys(["q_descale", "k_descale", "v_descale"]),
        "seq_threshold_3D": batch if splits > 1 else 0,  # it splits the keys up to this batch size
        "num_par_softmax_segments": splits,
        "softmax_segm_output": torch.empty(*parts, width, device=device),
        "softmax_segm_max": torch.empty(parts, device=device),
        "softmax_segm_expsum": torch.empty(parts, device=device),
    }

    def attention(q, k_cache, v_cache, block_table, seq_lens):
        out = torch.empty_like(q)
        unified_attention(q, k_cache, v_cache, out, seqused_k=seq_lens, block_table=block_table, **options)
        return out

    return attention


def sglang(point, device, splits, block_table, seq_lens):
    try:
        from sglang.srt.layers.attention.triton_ops import decode_attention
    except ImportError as error:
        raise Unsupported(f"SGLang is not installed ({error})") from None
    grouped = point["kv_heads"] not in (None, point["heads"])
    decode = (
        decode_attention.decode_attention_fwd_grouped
        if grouped
        else decode_attention.decode_attention_fwd_normal
    )
    # It takes the slot of every token, with the sequences one after another.
    size = point["page_size"]
    slots = (block_table[:, :, None] * size + torch.arange(size, device=device)).flatten(1)
    slots = slots[torch.arange(slots.shape[1], device=device) < seq_lens[:, None]]
    starts = torch.nn.functional.pad(seq_lens.cumsum(0), (1, 0)).int()
    counts = (seq_lens * splits / seq_lens.max()).ceil().clamp(1, splits).int()  # parts of about one length
    parts = point["batch"], point["heads"], splits
    scratch = torch.empty(*parts, point["head_dim"], device=device), torch.empty(parts, device=device)

    def attention(q, k_cache, v_cache, *_):
        out, caches = torch.empty_like(q), (k_cache.flatten(0, 1), v_cache.flatten(0, 1))
        decode(q, *caches, out, starts, slots, *scratch, counts, splits, _scale(point))
        return out

    return attention
