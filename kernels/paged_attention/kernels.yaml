# The kernels of paged_attention. The keys are those of ../attention/kernels.yaml.

torch/sdpa:
  python: pytorch.py:sdpa
  library: true
  summary: Gathers the pages into a padded batch for scaled_dot_product_attention
