name: backward
workload: swiglu.py
grid: {size: 1000000, direction: [forward, backward, both]}
variants:
  autograd: {kernel: reference}
  function: {python: "swiglu.py:forward"}
  fused:
    sources: swiglu.cu
    launch: swiglu<<<cdiv(size, 256), 256>>>(gate, up, output0, size);
    backward: swiglu_grads<<<cdiv(size, 256), 256>>>(gate, up, grad_output0, grad_gate, grad_up, size);
baseline: autograd
