"""The report for labels that do not exclude one another."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from .._data.losses import EPS
from .._data.rows import Rows
from .._utils.tables import pandas, significant
from ..backends._api import Floats, bernoulli, row_loss, sigmoid
from ._binned_reports import debiased_gap
from ._display import Report
from ._verdict import noise_of

if TYPE_CHECKING:
    from pandas import DataFrame  # type: ignore[import-untyped]

_SLAB_VALUES = 1 << 20
_WORST_SHOWN = 5
_TITLES = {
    "base_rate": "base rate",
    "mean_prediction": "mean forecast",
    "log_loss": "log loss",
    "brier_score": "Brier score",
    "expected_calibration_error": "expected error",
    "debiased_calibration_error": "debiased error",
}


@dataclass(frozen=True, repr=False)
class MultiLabelReport(Report):
    """What :func:`calibration_report` found for a matrix of 0/1 labels.

    The figures are ``base_rate``, ``mean_prediction``, ``log_loss``, ``brier_score``, and over bins
    of equal width the L1 ``expected_calibration_error`` and the L2 ``debiased_calibration_error``.

    Parameters
    ----------
    n_observations, n_labels, n_bins : int
        What was counted, and in how many bins.
    log_loss, brier_score : float
        Means over all rows and labels, which both averages agree on.
    micro : dict
        The figures for all labels pooled, in which opposite errors cancel.
    macro : dict
        The mean of each label's own figures.
    by_label : dict of lists
        Each label's own figures.
    worst_labels : list of int
        Up to five, by debiased error; worst first.
    verdict : str
        In words, with the direction.

    Examples
    --------
    >>> from calibre import calibration_report
    >>> report = calibration_report([[1, 0], [1, 0], [0, 0], [1, 1]], [[0.5, 0.5]] * 4)
    >>> report.micro["expected_calibration_error"], report.macro["expected_calibration_error"]
    (0.0, 0.25)
    """

    n_observations: int
    n_labels: int
    n_bins: int
    log_loss: float
    brier_score: float
    micro: dict[str, float]
    macro: dict[str, float]
    by_label: dict[str, list[float]]
    worst_labels: list[int]
    verdict: str

    def to_frame(self) -> "DataFrame":
        """Return each label's figures. This needs pandas.

        Returns
        -------
        pandas.DataFrame
            Indexed by label.
        """
        return pandas().DataFrame(self.by_label).rename_axis("label")

    def _lines(self) -> list[tuple[str, str, str]]:
        figures = [
            (title, significant(self.micro[name]), f"micro; macro {significant(self.macro[name])}")
            for name, title in _TITLES.items()
        ]
        errors = self.by_label["debiased_calibration_error"]
        worst = [
            (f"label {k}", significant(errors[k]), "debiased error") for k in self.worst_labels
        ]
        return [
            ("observations", f"{self.n_observations:,}", f"{self.n_labels:,} labels"),
            *figures,
            *worst,
        ]

    def __repr__(self) -> str:
        return str(self)


def label_sums(rows: Rows, logits: bool, edges: Floats, eps: float = EPS) -> Floats:
    """Return (6, labels, bins): weight, events, forecast, squared weight, log loss and Brier loss.

    Weights are shares of the heaviest.
    """
    be, xp, n_labels, n_bins = rows.backend, rows.backend.xp, rows.n_classes, edges.size + 1
    sums, step = np.zeros((6, n_labels * n_bins)), max(1, _SLAB_VALUES // n_labels)
    first_cells, bounds = be.arange(n_labels) * n_bins, be.from_host(np.append(edges, np.inf))
    for start in range(0, len(rows), step):
        part = slice(start, min(start + step, len(rows)))
        x, y = be.widen(rows.x[part, :]), be.widen(rows.y[part, :])
        p = sigmoid(be.xp, x) if logits else x
        loss = (
            bernoulli(xp, x, y)[0] if logits and eps <= EPS else row_loss(xp, "log_loss", y, p, eps)
        )
        w = xp.ones_like(p)
        if rows.w is not None:
            w = w * xp.reshape(rows.w[part] / rows.weight_range[1], (-1, 1))
            loss = xp.where(w > 0, loss, w)
        cell = (
            xp.reshape(xp.searchsorted(bounds, xp.reshape(p, (-1,)), side="right"), p.shape)
            + first_cells
        )
        terms = xp.stack([w, w * y, w * p, w * w, w * loss, w * (p - y) ** 2])
        sums += be.to_host(
            be.bin_sum(xp.reshape(cell, (-1,)), xp.reshape(terms, (6, -1)), sums.shape[1])
        )
    return sums.reshape(6, n_labels, n_bins)


def _figures(sums: Floats, counts_per_share: float | None) -> tuple[dict[str, Floats], Floats]:
    """Return the figures along the first axis of (6, any, bins) sums, and the bins' sizes."""
    weight, events, forecast, squares, loss, brier = sums
    mass, filled = weight.sum(axis=1), np.maximum(weight, 1e-300)
    size = (
        weight * counts_per_share if counts_per_share else weight**2 / np.maximum(squares, 1e-300)
    )
    means = (
        column.sum(axis=1) / mass
        for column in (events, forecast, loss, brier, np.abs(events - forecast))
    )
    debiased = debiased_gap(weight, events / filled, forecast / filled, size)
    return dict(zip(_TITLES, (*means, debiased), strict=True)), size


def _verdict(sums: Floats, size: Floats, is_grouped: bool) -> str:
    from scipy.special import ndtri

    weight, events, forecast = sums[:3]
    if is_grouped:
        return "Related rows make the noise unknown here; test each label with calibration_test."
    variance = noise_of(forecast / np.maximum(weight, 1e-300), np.maximum(size, 1.0))
    z = (forecast - events).sum(axis=1) / np.sqrt((weight**2 * variance).sum(axis=1))
    limit = -ndtri(0.025 / z.size)  # by Bonferroni, for 5% over all the labels
    high, low = np.count_nonzero(z > limit), np.count_nonzero(z < -limit)
    if high or low:
        return (
            f"Of {z.size:,} labels, {high:,} are too high on average and {low:,} too low, "
            f"beyond noise."
        )
    return "No label is too high or too low on average beyond noise."


def multilabel_report(rows: Rows, logits: bool, edges: Floats) -> MultiLabelReport:
    sums, unit = label_sums(rows, logits, edges), rows.count_unit
    counts_per_share = None if unit is None else unit * rows.weight_range[1]
    each, size = _figures(sums, counts_per_share)
    pooled, _ = _figures(sums.sum(axis=1, keepdims=True), counts_per_share)
    errors = each["debiased_calibration_error"]
    return MultiLabelReport(
        n_observations=rows.observations(),
        n_labels=rows.n_classes,
        n_bins=edges.size + 1,
        log_loss=float(pooled["log_loss"][0]),
        brier_score=float(pooled["brier_score"][0]),
        micro={name: float(values[0]) for name, values in pooled.items()},
        macro={name: float(values.mean()) for name, values in each.items()},
        by_label={name: values.tolist() for name, values in each.items()},
        worst_labels=[
            int(k) for k in np.argsort(-errors, kind="stable")[:_WORST_SHOWN] if errors[k] > 0
        ],
        verdict=_verdict(sums, size, rows.groups is not None),
    )
