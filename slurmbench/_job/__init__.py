"""The compute side: the supervisor, which owns the order of cases and the builds."""
