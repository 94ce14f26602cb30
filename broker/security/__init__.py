"""Who a client is (`authentication/`), and what it may do (`acl/`)."""
