"""Finds plug-ins by name, and limits which files they may open."""
