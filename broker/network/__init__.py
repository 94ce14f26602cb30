"""From a socket to a handler and back: listeners, connections and dispatch."""
