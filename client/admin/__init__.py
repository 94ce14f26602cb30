"""The admin client, which looks at and changes topics, settings, groups and reassignments."""
