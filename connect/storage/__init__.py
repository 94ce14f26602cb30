"""What workers remember: the config store, the offset store and the status store."""
