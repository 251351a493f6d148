"""Hardware counters: reading nvprof and ncu output, and the pass that runs them."""
