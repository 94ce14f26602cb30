"""Log compaction, which keeps only the latest record of each key."""
