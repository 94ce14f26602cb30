"""Finds the figures that the console, the metrics and the commands show, so that they agree."""
