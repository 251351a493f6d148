"""The login side: starting a run's jobs, and finding out what became of them."""
