"""What the console can change, if `http.write.enable` is true, and a topic's settings."""
