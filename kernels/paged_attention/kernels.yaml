# The kernels of paged_attention. The keys are those of ../attention/kernels.yaml.

cuda/decode:
  sources: ../attention/cuda/decode_paged.cu
  strides: all
  min_arch: 70
  tensor_cores: true
  summary: Gives every block an equal share of all the keys, however uneven the sequences are
  limits: float16, and bfloat16 from sm_80; head_dim up to 256

torch/sdpa:
  python: pytorch.py:sdpa
  library: true
  summary: Gathers the pages into a padded batch for scaled_dot_product_attention
