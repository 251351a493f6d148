"""Which case comes next, in which shard, and when it has enough samples."""
