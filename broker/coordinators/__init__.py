"""State machines that are a replay of an internal topic."""
