"""Rows that come as a stream of batches."""
