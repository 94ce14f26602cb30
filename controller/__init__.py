"""Who leads what: the cluster's metadata, and the decisions that change it."""
