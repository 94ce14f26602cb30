"""The transaction coordinator, on the shards of `__transaction_state`."""
