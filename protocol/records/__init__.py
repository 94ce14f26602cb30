"""The record format: batches, the records inside them, codecs, and the old message sets."""
