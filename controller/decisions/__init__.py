"""The controller's decisions, as pure functions over the cluster's state: they do no I/O."""
