"""A log's segments: the files of batches, and their indexes."""
