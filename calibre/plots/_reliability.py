"""Reliability diagrams."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

import numpy as np

from .._data.columns import check_columns
from .._data.options import check_integer, check_option
from .._data.source import opened
from ..backends._api import HOST, Floats, on_host
from ..evaluation import ReliabilityDiagram
from ._style import BLUE, GREY, ORANGE, SKY, Panels, axes_for, histogram, names_of_classes, panels

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

Density: TypeAlias = Literal["hist", "rug", "none"]

_BAND_STYLES: dict[str | None, dict[str, Any]] = {
    "consistency": {"facecolor": (ORANGE, 0.2), "edgecolor": (ORANGE, 0.7), "hatch": "|||"},
    "confidence": {"facecolor": (SKY, 0.45)},
    None: {"facecolor": (GREY, 0.3)},
}
_MOST_VERTICES = 4000
_FARTHEST_LOGIT = 1e-6


def _span(curve_x: Floats, scale: str) -> tuple[float, float]:
    if scale == "linear":
        return 0.0, 1.0
    nearest = min(curve_x[0], 1 - curve_x[-1])
    edge = float(np.clip(nearest, _FARTHEST_LOGIT, 0.05))
    return edge, 1 - edge


def _evenly(span: tuple[float, float], scale: str, count: int) -> Floats:
    if scale == "linear":
        return np.linspace(*span, count)
    odds = np.geomspace(span[0] / span[1], span[1] / span[0], count)
    return odds / (1 + odds)


def _draw_bands(ax: Any, bands: Any, span: tuple[float, float]) -> None:
    for band in [bands] if isinstance(bands, Mapping) else bands:
        names = ("prediction_values", "lower", "upper")
        if not isinstance(band, Mapping) or not set(names) <= set(band):
            raise ValueError(f"bands must be a dict with keys {names}, or a list of such dicts.")
        step = (
            1 + band["lower"].shape[0] // _MOST_VERTICES if hasattr(band["lower"], "shape") else 1
        )
        columns = (np.clip(on_host(name, band[name][::step]), *span) for name in names)
        kind = getattr(band, "kind", None)
        label = f"{100 * getattr(band, 'level', 0):g}% {kind} band" if kind else "band"
        ax.fill_between(*columns, linewidth=0, label=label, **_BAND_STYLES[kind])


def _draw_density(ax: Any, diagram: ReliabilityDiagram, edges: Floats, rug: bool) -> None:
    with opened(diagram.prediction_values) as source:
        be = source.backend
        named = {"values": diagram.prediction_values, "weights": diagram.prediction_weights}
        values, weights = check_columns(source, named)
        mass = histogram(be, values, weights, edges)
    heights = 0.03 * (mass > 0) if rug else 0.15 * mass / mass.max()
    on_floor = {"transform": ax.get_xaxis_transform(), "zorder": 0, "linewidth": 0}
    steps = np.append(heights, 0)
    ax.fill_between(edges, steps, step="post", color="#CCCCCC", label="forecasts", **on_floor)


def plot_reliability_diagram(
    diagram: ReliabilityDiagram,
    *,
    ax: "Axes | None" = None,
    bands: Mapping[str, object] | Sequence[Mapping[str, object]] | None = None,
    density: Density = "hist",
    density_bins: int = 30,
    style: Literal["line", "step"] = "line",
    diagonal: bool = True,
    color: str | None = None,
    label: str | None = None,
    scale: Literal["linear", "logit"] = "linear",
) -> "Axes":
    """Draw the event rate against the forecast.

    Where the curve lies below the diagonal, the forecasts are too high.

    Parameters
    ----------
    diagram : ReliabilityDiagram
        From :func:`~calibre.corp_reliability`.
    ax : matplotlib.axes.Axes, optional
        Where to draw; by default, on a new figure.
    bands : dict or list of dicts, optional
        From :func:`~calibre.consistency_bands` (hatched) or :func:`~calibre.confidence_bands`.
    density : {"hist", "rug", "none"}, default="hist"
        How to show where the forecasts lie.
    density_bins : int, default=30
        The number of bars for ``density="hist"``.
    style : {"line", "step"}, default="line"
        Join the estimates by straight lines, or by steps.
    diagonal : bool, default=True
        Draw the line of perfect calibration.
    color : str, optional
        The curve's Matplotlib colour.
    label : str, optional
        The curve's name in the legend.
    scale : {"linear", "logit"}, default="linear"
        ``"logit"`` spreads out the ends, down to 1e-6; anything beyond is drawn at the edge.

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
    if not isinstance(diagram, ReliabilityDiagram):
        raise ValueError(
            f"diagram must come from corp_reliability, found {type(diagram).__name__}."
        )
    check_option("density", density, ("hist", "rug", "none"))
    check_option("style", style, ("line", "step"))
    check_option("scale", scale, ("linear", "logit"))
    n_edges = 1 + (500 if density == "rug" else check_integer("density_bins", density_bins, 1))
    ax, curve = axes_for(ax, (5.0, 5.0)), diagram._curve
    span = _span(curve.x, scale)
    ax.set(xscale=scale, yscale=scale, xlabel="forecast probability", ylabel="event rate")
    if density != "none":
        _draw_density(ax, diagram, _evenly(span, scale, n_edges), density == "rug")
    if diagonal:
        ax.plot(span, span, "--", color=GREY, linewidth=1)
    if bands is not None:
        _draw_bands(ax, bands, span)
    x = curve.x
    if x.size > _MOST_VERTICES or (scale == "logit" and style == "line"):
        between = np.clip(_evenly(span, scale, _MOST_VERTICES // 2), x[0], x[-1])
        x = np.union1d(x[:: 1 + 2 * x.size // _MOST_VERTICES], between)
    ax.plot(
        np.clip(x, *span),
        np.clip(curve.apply(HOST, x), *span),
        color=color or BLUE,
        label=label or "isotonic estimate",
        drawstyle="steps-post" if style == "step" else "default",
        marker="o" if x.size == 1 else "",
        clip_on=False,
    )
    if scale == "logit":
        ax.tick_params(axis="x", labelrotation=45)
    ax.set(xlim=span, ylim=span, box_aspect=1)
    ax.legend(loc="upper left", frameon=False, fontsize="small")
    return ax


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
    names, n_cols = (
        names_of_classes(class_names, count),
        min(count, check_integer("n_cols", n_cols, 1)),
    )
    grid = panels(axes, count, n_cols, figsize or (2.8 * n_cols, 2.8 * -(-count // n_cols)))
    for ax, diagram, name in zip(grid, diagrams, names, strict=True):
        plot_reliability_diagram(diagram, ax=ax, density=density)
        ax.get_legend().remove()
        ax.set_title(f"class {name}" if class_names is None else name)
    return grid[0].figure
