"""Frozen, typed values with no I/O: cases, plans, statuses, flags and journal records."""
