"""Declarations of the wire messages, one module for each family of APIs."""
