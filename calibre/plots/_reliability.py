"""Reliability diagrams."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from .._data.options import check_integer
from .._data.settings import check_bins
from .._data.top_label import binary_rows
from .._drawing.reliability import Look, draw, draw_diagram
from .._drawing.style import (
    LITERAL,
    Panels,
    names_of_classes,
    panels,
)
from .._results.binned_reports import BinnedReport, MulticlassReport, report_of
from .._results.diagram import ReliabilityDiagram, diagram_of
from .._statistics.quick_band import band_for
from .._summary.door import Data, opened_or_summarised
from .._summary.summary import Summary
from .._totals.outcomes import tallied
from .._types import ArrayLike, ScoreKind
from ..batches import CalibrationMeter

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

Density: TypeAlias = Literal["hist", "rug", "none"]
Drawable: TypeAlias = (
    ReliabilityDiagram | Summary | CalibrationMeter | BinnedReport | MulticlassReport
)


def plot_reliability_diagram(
    diagram: Drawable | ArrayLike,
    y_pred: ArrayLike | None = None,
    *,
    ax: "Axes | None" = None,
    bands: Mapping[str, object] | Sequence[Mapping[str, object]] | bool | None = None,
    density: Density = "hist",
    density_bins: int = 30,
    style: Literal["line", "step", "bars"] = "line",
    diagonal: bool = True,
    color: str | None = None,
    label: str | None = None,
    scale: Literal["linear", "logit"] = "linear",
    input: ScoreKind = "probability",
    sample_weight: ArrayLike | None = None,
    n_bins: int = 15,
) -> "Axes":
    """Draw the event rate against the forecast.

    Where the curve lies below the diagonal, the forecasts are too high.

    Parameters
    ----------
    diagram : ReliabilityDiagram, Summary, CalibrationMeter or array-like
        From :func:`~calibre.corp_reliability` or :func:`~calibre.summarize`; a meter or its
        report, which is drawn as bars; or the labels that go with ``y_pred``.
    y_pred : array-like of shape (n,) or (n, k), optional
        Scores. For a matrix, the top label's confidence is drawn against its accuracy.
    ax : matplotlib.axes.Axes, optional
        Where to draw; by default, on a new figure.
    bands : bool, dict or list of dicts, optional
        From :func:`~calibre.consistency_bands` (hatched) or :func:`~calibre.confidence_bands`.
        ``True`` draws where a calibrated curve would lie; for sampling weights, the confidence
        band.
    density : {"hist", "rug", "none"}, default="hist"
        How to show where the forecasts lie.
    density_bins : int, default=30
        The number of bars for ``density="hist"``.
    style : {"line", "step", "bars"}, default="line"
        Join the isotonic estimates by straight lines or by steps, or draw bins as papers do.
    diagonal : bool, default=True
        Draw the line of perfect calibration.
    color : str, optional
        The curve's Matplotlib colour; by default, the next that these axes have not had.
    label : str, optional
        The curve's name in the legend.
    scale : {"linear", "logit"}, default="linear"
        ``"logit"`` spreads out the ends, down to 1e-6; anything beyond is drawn at the edge.
        Linear axes stop soon after the highest forecast if that is under one half.
    input : {"probability", "logit", "log_probability", "clipped"}, default="probability"
        What ``y_pred`` holds.
    sample_weight : array-like of shape (n,), optional
        For ``y_pred``.
    n_bins : int, default=15
        The number of bars for ``y_pred``.

    Returns
    -------
    matplotlib.axes.Axes
        The axes drawn on.

    Raises
    ------
    ValueError
        If ``diagram`` or ``bands`` is of another kind, or an option is unknown.
    ImportError
        If Matplotlib is not installed.

    References
    ----------
    Dimitriadis, Gneiting and Jordan (2021). Stable reliability diagrams for probabilistic
    classifiers. PNAS 118(8).

    Examples
    --------
    >>> from calibre import consistency_bands, corp_reliability
    >>> y, p = [0, 1, 0, 1], [0.1, 0.2, 0.3, 0.4]
    >>> bands = consistency_bands(p, n_resamples=100)  # where a calibrated curve would lie
    >>> plot_reliability_diagram(corp_reliability(y, p), bands=bands).get_xlabel()
    'forecast probability'
    """
    look = Look(density, density_bins, style, diagonal, color, label, scale)
    shown: Any = diagram.compute() if isinstance(diagram, CalibrationMeter) else diagram
    is_result = isinstance(shown, ReliabilityDiagram | BinnedReport | MulticlassReport)
    if is_result == (y_pred is not None) and not isinstance(shown, Summary):
        raise ValueError(
            "diagram must come from corp_reliability, be a meter, or be labels followed by y_pred; "
            f"found {type(diagram).__name__}{' and y_pred' * is_result}."
        )
    if isinstance(shown, ReliabilityDiagram):
        return draw_diagram(shown, ax=ax, bands=bands, **asdict(look))
    if is_result:
        return draw(ax, shown, bands, look, isinstance(shown, MulticlassReport))
    with opened_or_summarised(
        Data(y_pred, shown, sample_weight), input, matrix=None, keep_logits=True
    ) as rows:
        if style == "bars":
            shown = report_of(tallied(rows, check_bins(n_bins)), rows.observations())
        else:
            column = binary_rows(rows)
            shown = diagram_of(column)
            bands = band_for(column) if bands is True else bands
    return draw(ax, shown, bands, look, rows.n_classes > 0)


def plot_classwise_reliability(
    diagrams: Sequence[ReliabilityDiagram],
    *,
    axes: "Panels | None" = None,
    class_names: Sequence[str] | None = None,
    n_cols: int = 3,
    density: Density = "none",
    figsize: tuple[float, float] | None = None,
) -> "Figure":
    """Draw a reliability diagram for each class.

    Parameters
    ----------
    diagrams : list of ReliabilityDiagram
        From :func:`~calibre.classwise_reliability`.
    axes : list or array of matplotlib.axes.Axes, optional
        At least one for each class; by default, those of a new figure.
    class_names : list of str, optional
        One name a class; by default, their numbers.
    n_cols : int, default=3
        The number of panels in a row of a new figure.
    density : {"hist", "rug", "none"}, default="none"
        How to show where the forecasts lie.
    figsize : (float, float), optional
        Width and height of a new figure, in inches.

    Returns
    -------
    matplotlib.figure.Figure
        The figure that holds the panels.

    Raises
    ------
    ValueError
        If there is no diagram, or the axes or names do not suit their number.
    ImportError
        If Matplotlib is not installed.

    Examples
    --------
    >>> from calibre import classwise_reliability
    >>> diagrams = classwise_reliability([0, 1], [[0.6, 0.4], [0.3, 0.7]])
    >>> len(plot_classwise_reliability(diagrams).axes)
    2
    """
    if not isinstance(diagrams, Sequence) or not diagrams:
        raise ValueError("diagrams must be a non-empty list, as classwise_reliability returns.")
    count = len(diagrams)
    names = names_of_classes(class_names, count)
    n_cols = min(count, check_integer("n_cols", n_cols, 1))
    grid = panels(axes, count, n_cols, figsize or (2.8 * n_cols, 2.8 * -(-count // n_cols)))
    for ax, diagram, name in zip(grid, diagrams, names, strict=True):
        plot_reliability_diagram(diagram, ax=ax, density=density)
        ax.get_legend().remove()
        ax.set_title(f"class {name}" if class_names is None else name, **LITERAL)
    return grid[0].figure
