"""What a log knows of its producers, for idempotence and transactions."""
