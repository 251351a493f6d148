"""A variant made ready to call, one module for each kind."""
