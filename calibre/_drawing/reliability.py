"""Reliability diagrams."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from .._data.columns import check_columns
from .._data.forecasts import check_predictions
from .._data.options import check_integer, check_option
from .._data.source import opened
from .._statistics.quick_band import band_for
from ..backends._api import HOST, Floats, on_host
from .bars import draw_bars
from .style import COLOURS, CURVE, GREY, ORANGE, SKY, as_label, axes_for, draw_legend, histogram

if TYPE_CHECKING:
    from matplotlib.axes import Axes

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


def _draw_density(ax: Any, diagram: Any, edges: Floats, rug: bool) -> None:
    with opened(diagram.prediction_values) as source:
        be = source.backend
        named = {"values": diagram.prediction_values, "weights": diagram.prediction_weights}
        values, weights = check_columns(source, named)
        mass = histogram(be, values, weights, edges)
    heights = 0.03 * (mass > 0) if rug else 0.15 * mass / mass.max()
    on_floor = {"transform": ax.get_xaxis_transform(), "zorder": 0, "linewidth": 0}
    steps = np.append(heights, 0)
    ax.fill_between(edges, steps, step="post", color="#CCCCCC", label="forecasts", **on_floor)


@dataclass(frozen=True)
class Look:
    """The options of ``plot_reliability_diagram`` that bear on the picture alone."""

    density: str = "hist"
    density_bins: int = 30
    style: str = "line"
    diagonal: bool = True
    color: str | None = None
    label: str | None = None
    scale: str = "linear"

    def __post_init__(self) -> None:
        check_option("density", self.density, ("hist", "rug", "none"))
        check_option("style", self.style, ("line", "step", "bars"))
        check_option("scale", self.scale, ("linear", "logit"))
        if self.density != "rug":
            check_integer("density_bins", self.density_bins, 1)

    @property
    def n_edges(self) -> int:
        return 1 + (500 if self.density == "rug" else self.density_bins)


def _reach(diagram: Any) -> float:
    """Return where linear axes should end: at 1, or for rare events soon after the forecasts."""
    with opened(diagram.prediction_values) as source:
        named = {"values": diagram.prediction_values, "weights": diagram.prediction_weights}
        values, weights = check_columns(source, named)
        if not 0 < (highest := float(values[-1])) < 0.5:
            return 1.0
        edges = np.linspace(0, highest, 201)
        mass = np.cumsum(histogram(source.backend, values, weights, edges))
    # The last few rows may all be events, and are left to run off the top.
    bulk = diagram(float(edges[np.searchsorted(mass, 0.98 * mass[-1])]))
    return min(1.0, 1.1 * max(highest, bulk))


def _draw_curve(ax: Any, diagram: Any, look: Look, span: tuple[float, float], **line: Any) -> None:
    curve = diagram._curve
    x = curve.x
    if x.size > _MOST_VERTICES or (look.scale == "logit" and look.style == "line"):
        between = np.clip(_evenly(span, look.scale, _MOST_VERTICES // 2), x[0], x[-1])
        x = np.union1d(x[:: 1 + 2 * x.size // _MOST_VERTICES], between)
    ax.plot(
        np.clip(x, *span),
        np.clip(curve.apply(HOST, x), *span),
        drawstyle="steps-post" if look.style == "step" else "default",
        marker="o" if x.size == 1 else "",
        gid=CURVE,
        **line,
    )


def draw(ax: Any, shown: Any, bands: Any, look: Look, is_top_label: bool) -> "Axes":
    """Draw a diagram's curve, or a report's bins as bars."""
    ax = axes_for(ax, (5.0, 5.0))
    earlier = sum(line.get_gid() == CURVE for line in ax.lines)
    earlier += sum(len(bars) > 0 and bars[0].get_gid() == CURVE for bars in ax.containers)
    colour = look.color or COLOURS[earlier % len(COLOURS)]
    is_curve = not hasattr(shown, "bins")
    name = "isotonic estimate" if is_curve else "accuracy" if is_top_label else "event rate"
    label = look.label or (f"{name} {earlier + 1}" if earlier else name)
    if not is_curve and (look.scale != "linear" or not isinstance(bands, bool | None)):
        raise ValueError("Bars take scale='linear', and bands=True or none.")
    span = _span(shown._curve.x, look.scale) if is_curve else (0.0, 1.0)
    before = ax.get_xlim()
    names = ("confidence", "accuracy") if is_top_label else ("forecast probability", "event rate")
    ax.set(xscale=look.scale, yscale=look.scale, xlabel=names[0], ylabel=names[1])
    if look.diagonal and not earlier:
        ax.plot(span, span, "--", color=GREY, linewidth=1)
    if is_curve:
        limits = (0.0, _reach(shown)) if look.scale == "linear" else span
        if look.density != "none":
            _draw_density(
                ax, shown, _evenly(limits, look.scale, look.n_edges), look.density == "rug"
            )
        if bands is not None and bands is not False:
            _draw_bands(ax, bands, span)
        _draw_curve(
            ax, shown, look, span, color=colour, label=as_label(label), clip_on=limits != span
        )
    else:
        highest = draw_bars(ax, shown, colour, as_label(label), bands is True)
        limits = 0.0, 1.0 if highest > 0.5 else 1.1 * highest
    if earlier:
        limits = min(limits[0], before[0]), max(limits[1], before[1])
    if look.scale == "logit":
        ax.tick_params(axis="x", labelrotation=45)
    ax.set(xlim=limits, ylim=limits, box_aspect=1)
    draw_legend(ax, loc="upper left")
    return ax


def draw_diagram(diagram: Any, *, ax: Any = None, bands: Any = None, **options: Any) -> "Axes":
    """Draw a diagram without its rows. Options that only rows would need are passed over."""
    look = Look(
        **{k: v for k, v in options.items() if k not in ("input", "sample_weight", "n_bins")}
    )
    if look.style == "bars":
        raise ValueError("style='bars' needs labels and y_pred, or a meter; found a diagram.")
    if bands is True:
        with opened(diagram.prediction_values) as source:
            points = check_predictions(
                source, diagram.prediction_values, diagram.prediction_weights
            )
            bands = band_for(points, counted=True)
    return draw(ax, diagram, bands, look, is_top_label=False)
