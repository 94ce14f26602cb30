"""What a client may do: access control lists and their authorizer."""
