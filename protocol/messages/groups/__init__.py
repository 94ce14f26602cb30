"""The messages between consumers and their group coordinator."""
