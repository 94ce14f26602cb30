"""Runs connectors and tasks: the herder, the worker, and each task's loop."""
