"""This broker as a member of a cluster: who it is, its registration, and what it knows of the others."""
