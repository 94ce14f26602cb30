"""The idempotent, transactional producer. Start with producer.py, then read sender.py."""
