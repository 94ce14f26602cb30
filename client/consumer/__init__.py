"""The consumer, alone or in a group. Start with consumer.py, then read fetcher.py."""
