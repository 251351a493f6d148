# The kernels of ragged_attention. The keys are those of ../attention/kernels.yaml.

cuda/hopper:
  sources: ../attention/cuda/hopper_ragged.cu
  arch: 90a
  strides: all
  tensor_cores: true
  summary: The kernels of attention's cuda/hopper, taking the longest sequences first
  limits: float16 and bfloat16; head_dim up to 256

torch/sdpa:
  prepare: pytorch.py:sdpa
  sees: [cu_seqlens_q, cu_seqlens_k]
  params: {backend: auto}
  library: true
  summary: scaled_dot_product_attention on each sequence in turn
  limits: backend is auto, math, efficient, flash or cudnn
torch/varlen:
  prepare: pytorch.py:varlen
  sees: [cu_seqlens_q, cu_seqlens_k]
  library: true
  summary: PyTorch's fused kernel for ragged batches
  limits: sm_80 or later; float16 and bfloat16; head_dim is a multiple of 8, up to 256
