"""How a job reads: each record becomes a row or gets a reason to reject it, and is counted."""
