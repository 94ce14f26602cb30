"""Runs connectors and tasks: their users' code on a thread each, and their clients on the loop."""
