"""A broker's replicas, and the roles that the controller gives them."""
