"""The transforms and predicates that come with the worker."""
