"""The parts of `klamm consume`: finding records, reading them in a share group, and printing."""
