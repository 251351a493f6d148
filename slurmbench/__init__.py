"""Benchmark GPU kernels on SLURM clusters."""

from slurmbench._errors import InputError, SlurmbenchError, Unsupported
from slurmbench._version import __version__

__all__ = ["InputError", "SlurmbenchError", "Unsupported", "__version__"]
