"""Who may use the operators' port, and what each user may see and do there."""
