"""How the commands find the figures that they share with the console and the metrics."""
