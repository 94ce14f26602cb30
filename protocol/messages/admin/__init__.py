"""The messages with which operators manage a cluster."""
