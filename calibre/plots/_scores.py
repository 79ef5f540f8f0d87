"""Plots of scores and calibration errors."""

import math
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from .._data.options import check_integer, check_option
from ..backends._api import on_host
from ..metrics._binned_errors import check_norm, checked_forecasts
from ..metrics._binning import Ordered, check_bins
from ..metrics._sweep import sweep
from ._style import (
    BLUE,
    GREEN,
    GREY,
    VERMILION,
    axes_for,
    check_named,
    name_points,
    names_of_classes,
    panels,
    styles,
)

_PARTS = ("mean_score", "miscalibration", "discrimination", "uncertainty")


def _decompositions(given: Any) -> dict[str, Mapping[str, float]]:
    named = check_named("decompositions", given)
    named = {"forecast": given} if set(_PARTS) <= set(named) else named
    for name, parts in named.items():
        if not isinstance(parts, Mapping) or not set(_PARTS) <= set(parts):
            raise ValueError(f"decompositions[{name!r}] must come from score_decomposition.")
        if not all(math.isfinite(parts[part]) for part in _PARTS):
            raise ValueError(f"decompositions[{name!r}] must be finite to be drawn: {parts}.")
    return named


def plot_score_decomposition(
    decompositions: Mapping[str, Any],
    *,
    axes: Any = None,
    score_label: str = "Brier score",
    figsize: tuple[float, float] | None = None,
) -> Any:
    """Draw bars of score, miscalibration and discrimination by name, and return the Figure.

    Examples
    --------
    >>> from calibre import score_decomposition
    >>> len(plot_score_decomposition({"raw": score_decomposition([0, 1], [0.2, 0.7])}).axes)
    3
    """
    named = _decompositions(decompositions)
    axes = panels(axes, 3, 3, figsize or (10.0, 1.4 + 0.4 * len(named)))
    titles = (score_label, "miscalibration", "discrimination")
    for ax, part, title, colour in zip(
        axes, _PARTS, titles, (BLUE, VERMILION, GREEN), strict=False
    ):
        bars = ax.barh(list(named), [parts[part] for parts in named.values()], 0.6, color=colour)
        ax.bar_label(bars, fmt="%.4f", padding=3, fontsize="small")
        ax.set(title=title, xlabel=f"{'higher' if colour == GREEN else 'lower'} is better")
        ax.margins(x=0.25)
        ax.invert_yaxis()
        ax.tick_params(labelleft=ax is axes[0])
    return axes[0].figure


def plot_mcb_dsc_plane(
    decompositions: Mapping[str, Any],
    *,
    ax: Any = None,
    contours: bool = True,
    n_contours: int = 6,
    annotate: bool = True,
) -> Any:
    """Place forecasts by miscalibration and discrimination, and return the Axes.

    Up and left is better. If all share one uncertainty, grey lines join equal scores.

    Examples
    --------
    >>> from calibre import score_decomposition
    >>> plot_mcb_dsc_plane({"raw": score_decomposition([0, 1], [0.2, 0.7])}).get_ylabel()
    'discrimination (higher is better)'
    """
    named, ax = _decompositions(decompositions), axes_for(ax)
    points = {name: (p["miscalibration"], p["discrimination"]) for name, p in named.items()}
    width, height = (1.15 * max(values) or 1.0 for values in zip(*points.values(), strict=True))
    uncertainty = [parts["uncertainty"] for parts in named.values()]
    if contours and np.allclose(uncertainty, uncertainty[0]):
        across, up = np.meshgrid(np.linspace(0, width, 20), np.linspace(0, height, 20))
        levels = check_integer("n_contours", n_contours, 1)
        lines = ax.contour(across, up, uncertainty[0] + across - up, levels, colors="#BBBBBB")
        ax.clabel(lines, fmt="score %.3g", fontsize="x-small", colors=GREY)
    name_points(ax, points, legend=annotate)
    ax.set(xlim=(0, width), xlabel="miscalibration (lower is better)")
    ax.set(ylim=(0, height), ylabel="discrimination (higher is better)")
    return ax


def plot_ece_bin_sensitivity(
    y_true: Any,
    y_pred: Any,
    *,
    ax: Any = None,
    n_bins: Sequence[int] | None = None,
    norm: float = 2,
    estimators: Sequence[str] = ("plugin", "debiased", "sweep"),
    reference: float | None = None,
    log_x: bool = False,
    sample_weight: Any = None,
) -> Any:
    """Draw how calibration errors move with the number of bins, and return the Axes.

    Parameters
    ----------
    n_bins : list of int, optional
        By default, 2 to 50.
    norm : float
        The debiased error exists for 2 only.
    reference : float, optional
        A known error, drawn as a level line.

    Examples
    --------
    >>> len(plot_ece_bin_sensitivity([0, 1, 0, 1], [0.1, 0.2, 0.3, 0.4]).lines)
    3
    """
    counts = [check_bins(count) for count in (range(2, 51) if n_bins is None else n_bins)]
    names = [check_option("estimators", e, ("plugin", "debiased", "sweep")) for e in estimators]
    if check_norm(norm) != 2 and "debiased" in names:
        raise ValueError(f"The debiased error needs norm=2, found {norm}; drop it from estimators.")
    with checked_forecasts(y_true, y_pred, sample_weight) as rows:
        ordered, ax = Ordered(rows), axes_for(ax)
        for name, style in zip(names, styles(), strict=False):
            if name == "sweep":
                bins, chosen = sweep(ordered)
                ax.axhline(bins.gap(norm), label=f"sweep ({chosen:,} bins)", **style)
            elif name == "debiased":
                ax.plot(counts, list(map(ordered.debiased, counts)), label=name, **style)
            else:
                errors = [ordered.equal_mass(count).gap(norm) for count in counts]
                ax.plot(counts, errors, label="plug-in", **style)
    if reference is not None:
        ax.axhline(reference, color=GREY, linewidth=1, label="reference")
    ax.set(xlabel="equal-mass bins", xscale="log" if log_x else "linear")
    ax.set(ylabel=f"L{norm:g} calibration error", ylim=(0, 1.05 * ax.get_ylim()[1]))
    ax.legend(frameon=False)
    return ax


def plot_miscalibration_profile(
    profile: Mapping[str, Any],
    *,
    ax: Any = None,
    class_names: Sequence[str] | None = None,
    highlight_worst: int = 3,
    show_interpretation: bool = True,
    interpretation_width: int = 72,
) -> Any:
    """Draw :func:`~calibre.miscalibration_profile` as a bar for each class; return the Axes.

    Examples
    --------
    >>> from calibre import miscalibration_profile
    >>> profile = miscalibration_profile([0, 1], [[0.6, 0.4], [0.3, 0.7]])
    >>> plot_miscalibration_profile(profile).get_xlabel()
    'class'
    """
    if not isinstance(profile, Mapping) or "classwise_miscalibration" not in profile:
        raise ValueError("profile must come from miscalibration_profile.")
    values = on_host("profile", profile["classwise_miscalibration"])
    names, ax = names_of_classes(class_names, values.size), axes_for(ax)
    count = check_integer("highlight_worst", highlight_worst, 0)
    worst = on_host("profile", profile["worst_classes"])[:count]
    ax.bar(range(values.size), values, color=BLUE)
    if count:
        ax.bar(worst, values[worst], color=VERMILION, label=f"worst {worst.size}")
    ax.axhline(values.mean(), color=GREY, linestyle="--", linewidth=1, label="mean")
    step = 1 + values.size // 30
    ax.set_xticks(
        range(0, values.size, step), names[::step], rotation=0 if class_names is None else 90
    )
    ax.set(xlabel="class", ylabel="miscalibration")
    ax.margins(y=0.2)
    ax.legend(frameon=False, ncols=2, loc="upper right")
    if show_interpretation:
        words = textwrap.fill(profile["interpretation"], interpretation_width)
        ax.set_title(words, fontsize="small", loc="left")
    return ax
