"""The handlers of the APIs that the controller and the brokers call on each other."""
