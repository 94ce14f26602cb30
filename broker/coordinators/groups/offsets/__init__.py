"""The offsets that groups have committed."""
