"""Turn a network's outputs into rows."""

from .._data.axes import check_layout_options, rows_of
from .._data.options import check_flag, check_number
from .._sources.batches.columns import StreamColumn
from .._sources.batches.reader import Batches, Reader
from .._types import Array, ArrayLike


def as_rows(
    scores: ArrayLike,
    labels: ArrayLike,
    *,
    class_axis: int | None = None,
    ignore_index: int | None = None,
) -> tuple[Array, Array]:
    """Flatten scores and labels with extra axes into the rows that every function takes.

    Parameters
    ----------
    scores : array-like
        Of any shape, such as (batch, class, height, width) or (batch, time, class).
    labels : array-like
        Of that shape, less the axis of the classes.
    class_axis : int, optional
        ``None`` means one score an element, as in binary segmentation, unless the scores are (n, k)
        and the labels (n,) already.
    ignore_index : int, optional
        Elements with this label are dropped, whatever their scores.

    Returns
    -------
    scores : array of shape (n,) or (n, k)
        In the same library, device and dtype, and a view where the layout allows.
    labels : array of shape (n,)
        Likewise.

    Raises
    ------
    ValueError
        If the shapes do not pair, or the scores are a stream's.

    Examples
    --------
    >>> import numpy as np
    >>> logits, tokens = np.zeros((2, 3, 50)), [[7, 9, -100], [4, -100, -100]]
    >>> scores, labels = as_rows(logits, tokens, class_axis=-1, ignore_index=-100)
    >>> scores.shape, labels
    ((3, 50), array([7, 9, 4]))
    """
    check_layout_options(class_axis, ignore_index)
    if isinstance(scores, StreamColumn):
        raise ValueError(
            "scores must be an array, found a stream's column, which already holds rows. "
            "Give class_axis and ignore_index to stream() instead."
        )
    return rows_of(scores, labels, class_axis, ignore_index)


def stream(
    source: Batches,
    *,
    class_axis: int | None = None,
    ignore_index: int | None = None,
    cache_bytes: int = 1 << 30,
    progress: bool = False,
) -> tuple[StreamColumn, StreamColumn]:
    """Present batches as one column of scores and one of labels, to be read in bounded memory.

    Whatever takes Dask arrays takes these, and gives the in-memory answer. Nothing is read yet.

    Parameters
    ----------
    source : iterable, or function that returns a fresh iterator
        Such as a ``DataLoader`` or a list. It yields ``(scores, labels)`` on any device, and must
        give the same rows each time that it is run.
    class_axis, ignore_index : int, optional
        As in :func:`as_rows`, for each batch.
    cache_bytes : int
        If all the batches fit in this, they are kept, in their own dtype and on their own device,
        and the source runs once. Otherwise it runs again for each pass.
    progress : bool
        Show a bar over the batches of each run.

    Returns
    -------
    scores : lazy column
        So are ``transform`` and ``cross_val_calibrate`` of it. Iterate over one to get its rows
        part by part, or call ``compute()`` to get them all.
    labels : lazy column
        Of the same rows.

    Raises
    ------
    ValueError
        At a pass: if the source is used up, gives other rows than before, or gives them in another
        order where that matters.

    Examples
    --------
    >>> from calibre import TemperatureScaler
    >>> def batches():  # would run the model over a validation set
    ...     for labels in ([0, 0], [0, 1]):
    ...         yield [[2.0, 0.0], [2.0, 0.0]], labels
    >>> logits, labels = stream(batches)
    >>> round(TemperatureScaler(input="logit").fit(logits, labels).temperature_, 2)
    1.82
    """
    check_layout_options(class_axis, ignore_index)
    if not (callable(source) or hasattr(source, "__iter__") or hasattr(source, "__getitem__")):
        raise ValueError(
            "source must be an iterable of (scores, labels), or a function that returns one; "
            f"found {type(source).__name__}."
        )
    limit = int(check_number("cache_bytes", cache_bytes, 0))
    reader = Reader(source, class_axis, ignore_index, limit, check_flag("progress", progress))
    scores = StreamColumn(reader, lambda part: part.scores, row_shape=None)
    labels = StreamColumn(reader, lambda part: part.labels)
    return scores, labels
