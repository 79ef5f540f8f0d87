"""Held-out loss on real models' predictions."""
