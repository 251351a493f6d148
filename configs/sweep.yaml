# One-head attention at 12 shapes: our kernels, each beside PyTorch on the same problem.
name: sweep
workload: attention

grid:
  - {seq_len: 1024, head_dim: [128, 256, 512, 1024]}
  - {seq_len: 2048, head_dim: [256, 512, 1024, 2048]}
  - {seq_len: 4096, head_dim: [512, 1024, 2048, 4096]}

variants:
  naive: {kernel: cuda/naive}
  fused: {kernel: cuda/fused}
  extension: {extension: [extension/attention.cpp, extension/softmax.cu]}
  vanilla: {kernel: torch/eager}
  sdpa: {kernel: torch/sdpa}

  tensor_core: {kernel: cuda/tensor_core, override: &half {dtype: float16}}
  vanilla_half: {kernel: torch/eager, override: *half}
  sdpa_half: {kernel: torch/sdpa, override: *half}

  sparse_causal: {kernel: cuda/block_sparse, override: &causal {mask: causal}}
  sdpa_causal: {kernel: torch/sdpa, override: *causal}

  sparse_local: {kernel: cuda/block_sparse, override: &local {mask: local, window: 128}}
  sdpa_local: {kernel: torch/sdpa, override: *local}
baseline: naive

profile: {tool: auto}

slurm:
  partition: gpu
  gres: gpu:V100:1
  time: 200:00
  mem: 50G
