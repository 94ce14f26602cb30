"""One partition's log, and the directories that hold logs."""
