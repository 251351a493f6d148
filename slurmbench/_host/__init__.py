"""The one place that finds and starts things on this machine: GPUs, compilers, tools and SLURM."""
