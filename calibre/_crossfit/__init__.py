"""Splitting, subsampling, out-of-fold prediction and the one search rule."""


class _Foreign:
    """Named by pickles of release 0.1.0, in a copy of the fitted state that is now dropped."""
