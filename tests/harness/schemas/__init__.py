"""Seeded schemas, and the programs that judge what klamm makes of them."""
