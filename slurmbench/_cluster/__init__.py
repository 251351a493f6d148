"""Starting a run's jobs, on SLURM or on this machine, and finding out what became of them."""
