"""The cluster's metadata as typed values, and the typed ways to read and change it."""
