"""This broker in its cluster: who it is, its registration, and what it knows of the others."""
