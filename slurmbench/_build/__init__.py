"""JIT builds, and the cache that holds them."""
