"""The handlers of the APIs that an admin client calls."""
