"""Rows in Dask chunks. Nothing else in the library imports Dask."""
