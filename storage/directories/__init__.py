"""The directories of log.dirs: who owns them, their checkpoints, and moves between them."""
