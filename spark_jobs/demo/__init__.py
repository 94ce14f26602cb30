"""`make demo`: the pipeline at work on a morning of a few shops."""
