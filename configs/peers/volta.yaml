# cuda/tensor_core, on the path that a V100 takes, against the only fused back end of SDPA that a V100 has.
# The shapes are from llm.yaml. For other inputs, add --set 'grid.values=[peaked, rising]'.
name: peers-volta

grid:
  - {head_dim: 64, heads: 32, seq_len: 1024, batch: 16, mask: [none, causal], dtype: float16, direction: [forward, backward]}
  - {head_dim: 64, heads: 32, seq_len: 4096, batch: 4, mask: [none, causal], dtype: float16, direction: [forward, backward]}
  - {head_dim: 128, heads: 16, seq_len: 1024, batch: 16, mask: [none, causal], dtype: float16, direction: [forward, backward]}
  - {head_dim: 128, heads: 16, seq_len: 4096, batch: 4, mask: [none, causal], dtype: float16, direction: [forward, backward]}

variants:
  efficient: {kernel: torch/sdpa, params: {backend: efficient}}
  # The flag makes a later GPU do without the register shortcut that Volta lacks. On a V100 it changes nothing.
  tensor_core: {kernel: cuda/tensor_core, flags: [-DMAX_SHORTCUT=softmax]}
baseline: efficient

measure: {max_time: 0.15}
