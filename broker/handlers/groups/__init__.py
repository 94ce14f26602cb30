"""The APIs of the group coordinator, one in each file."""
