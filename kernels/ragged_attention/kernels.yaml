# The kernels of ragged_attention. The keys are those of ../attention/kernels.yaml.

torch/sdpa:
  prepare: pytorch.py:sdpa
  sees: [cu_seqlens_q, cu_seqlens_k]
  library: true
  summary: scaled_dot_product_attention on each sequence in turn
torch/varlen:
  prepare: pytorch.py:varlen
  sees: [cu_seqlens_q, cu_seqlens_k]
  params: {backend: flash}
  library: true
  summary: PyTorch's fused kernels for ragged batches
  limits: sm_80 or later; float16 and bfloat16; backend is flash or cudnn
