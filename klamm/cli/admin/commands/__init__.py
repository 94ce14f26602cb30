"""One module for each command, such as `klamm topics`."""
