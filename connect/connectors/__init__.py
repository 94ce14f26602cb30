"""The connectors that come with the worker. They use nothing that a user's own could not."""
