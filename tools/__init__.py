"""Checks of the source, for developers. They are not installed."""
