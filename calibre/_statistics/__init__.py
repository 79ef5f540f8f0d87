"""Figures and their uncertainty, each stated once."""
