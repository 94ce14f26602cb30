"""Who a client is, what it may do, and how much of the broker it may use."""
