"""What several packages share, and is neither the wire nor the outside world."""
