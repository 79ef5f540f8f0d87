"""What draws a result. It knows their fields, and none of their classes."""
