workload: spin.py
grid: {microseconds: [2, 10, 100, 1000, 10000]}
variants:
  spin: {sources: spin.cu, params: {mode: [plain, side_stream]}}
