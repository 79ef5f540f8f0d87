"""Files to columns, and columns to the numbers that they stand for."""
