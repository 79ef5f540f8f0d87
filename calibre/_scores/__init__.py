"""Proper scores, each a formula for one row. A new one is a file, and a line in the registry."""
