"""Checking and timing, in the worker process."""
