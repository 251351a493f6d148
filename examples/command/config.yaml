name: command
grid: {seq_len: [128, 512], head_dim: 32}
variants:
  cpu:
    build: make attention_cpu
    command: ./attention_cpu {seq_len} {head_dim} {input0} {input1} {input2} {output0}
    time_pattern: took (\S+) ms
    device: cpu
  gpu:
    build: make attention_gpu ARCH={arch}
    command: ./attention_gpu {seq_len} {head_dim} {input0} {input1} {input2} {output0}
    time_pattern: took (\S+) ms
    device: cuda
baseline: cpu
