"""Converters stand between the values that connectors handle and the bytes in a topic."""
