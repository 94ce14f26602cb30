"""One partition's log: its appends and reads, offsets, leader epochs, flushing and retention."""
