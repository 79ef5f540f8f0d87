"""Where rows are, when they are not in memory: in a stream of batches, or in Dask chunks."""
