"""The converters that keep their schemas in a schema registry, under Confluent's class names.

Each format has two files. `*_schemas` writes a Connect schema in that format. `*_values` takes a
registered schema, whoever wrote it, and converts values to and from it. Only the second kind needs
the extra `registry`, and is imported when a connector first uses it.
"""
