"""The JSON API behind the console: one function for each of its pages."""
