"""The topic `_schemas`: its records, the state that they add up to, and how it is written."""
