name: module
workload: problem.py
variants:
  model: {kernel: reference}
  mine: {python: "solution.py:ModelNew"}
baseline: model
