"""The offsets that groups have committed (`committed`), and how they go (`deletion`, `expiry`)."""
