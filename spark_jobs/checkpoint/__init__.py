"""What a job remembers between runs: its options, its offsets and its watermark."""
