"""The API versions that only old clients use, kept apart from the usual path."""
