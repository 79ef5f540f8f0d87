"""The result classes, how each is made, and the one printer."""
