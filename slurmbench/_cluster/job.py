"""A job that waited in the queue during an upgrade unpickles its function by this name."""

from slurmbench._job.job import run_slurm_job

__all__ = ["run_slurm_job"]
