"""The offsets that groups have committed (`committed`), and when they are forgotten (`expiry`)."""
