"""Warnings, progress bars, atomic writes and a cached property."""
