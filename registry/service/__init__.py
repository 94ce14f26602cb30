"""What the registry decides: identity, compatibility, deletion, configs and modes."""
