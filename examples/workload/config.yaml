name: row_max
workload: row_max.py
grid: {rows: [256, 1024, 4096]}
variants:
  one_pass: {python: "variants.py:one_pass"}
  two_passes: {python: "variants.py:two_passes"}
baseline: two_passes
