"""Request handlers. Each reads top to bottom: validate, act, answer."""
