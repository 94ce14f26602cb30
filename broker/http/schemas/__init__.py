"""The console's access to the schema registry, and its pages on schemas."""
