"""The page `/metrics`."""
