"""A client of a schema registry, klamm's or Confluent's. Its calls block, so use it on a thread."""
