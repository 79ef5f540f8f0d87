"""Write docs/reference.md: ``python -m tools.reference``."""
