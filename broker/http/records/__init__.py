"""Finding and showing records in the console."""
