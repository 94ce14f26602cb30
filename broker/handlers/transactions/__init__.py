"""The APIs of the transaction coordinator, one in each file."""
