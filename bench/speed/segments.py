"""Fits by segment and by label, and the page of a report."""

from functools import partial

import numpy as np
from scipy.special import expit, logit

import calibre
from calibre._bench.basics import forecasts

from .harness import call, measured, reported
from .race import race


def _corrections(n, n_segments):
    p, _ = forecasts(n)
    rng = np.random.default_rng(1)
    by = rng.integers(n_segments, size=n)
    y = rng.random(n) < expit(logit(p) / 1.8 + rng.normal(0, 0.3, n_segments)[by])
    # The target is for the corrections. The first case bounds them, as it also has one Platt fit.
    for name, shared, target in [
        ("Platt", calibre.PlattCalibrator(), 1 / 5),
        ("spline", None, None),
    ]:
        yield race(
            f"{n_segments:,} segments, {name}",
            n,
            partial(calibre.SegmentedCalibrator(shared).fit, p, y, segments=by),
            "Platt",
            lambda: calibre.PlattCalibrator().fit(p, y),
            target,
        )


def _labels(n, n_labels):
    rng = np.random.default_rng(0)
    z = 2 * rng.standard_normal((n, n_labels), np.float32) - 4
    y = rng.random(z.shape, np.float32) < expit(z / 1.5 + rng.normal(0, 0.5, n_labels))
    return race(
        f"`MultiLabelCalibrator`, {n_labels:,} labels",
        n,
        lambda: calibre.MultiLabelCalibrator().fit(z, y),
        "one sigmoid",
        lambda: expit(z),
        rounds=1,
        most_bytes=1e9,
    )


def _page(n):
    report = measured(call("measure", function="calibration_report"), n)
    for title, n_segments in [("`html_report`", 0), ("`html_report`, 50 segments", 50)]:
        found = measured(call("page", n_segments=n_segments), n)
        (size,) = found["answer"]
        yield reported(
            title,
            n,
            missed=["1 MB"] * (size > 1e6),
            seconds=found["seconds"],
            peak=found["peak"],
            peer="`calibration_report`",
            peer_seconds=report["seconds"],
            target=1 / 20,
            note=f"{size / 1e3:.0f} kB",
        )


def segments(n=10**7):
    yield from _corrections(n, n // 1000)
    yield _labels(n // 100, 1000)
    yield from _page(n // 10)
