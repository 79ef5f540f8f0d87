"""Summaries, and the calls that use them, beside scikit-learn's isotonic fit of the same rows.

Half of the ensemble's ``transform`` is NumPy's three logarithms and two exponentials a row.
"""

import numpy as np

import calibre
from calibre._bench.basics import forecasts

from .harness import Case, call, reported, run_case

ROWS = 10**7
_MOST_LOST = 1e-4


def _timings():
    yield Case("`summarize`", ROWS, call("summary"), call("plain_sums", "two sums"), 1 / 5, None)
    yardstick = call("fit", "scikit-learn", library="sklearn")
    for title, timed, target, most_bytes in [
        ("Ensemble fit", call("calibrator", kind="Ensemble"), 6, 50e6),
        ("Ensemble transform", call("ensemble_transform"), 15, None),
        ("`calibration_report`", call("measure", function="calibration_report"), 8, 100e6),
        ("`compare_calibrators`", call("comparison"), 1, None),
        ("`compare_calibrators(summary)`", call("summary_comparison"), 4, None),
        ("`confidence_bands`", call("measure", function="confidence_bands"), 1, None),
        ("`consistency_bands`", call("measure", function="consistency_bands"), 1, None),
        ("`calibration_test`", call("measure", function="calibration_test"), 1, None),
        ("Brier interval", call("brier_interval"), 1, None),
        ("`validation_statistics`", call("measure", function="validation_statistics"), None, None),
    ]:
        yield Case(
            title, ROWS, timed, yardstick, target, None, most_bytes, "scikit-learn's isotonic"
        )


def _held_out(kind, saturated, n):
    """Return the log loss of a fit to the summary, less that of a fit to the rows."""
    x, y = forecasts(n, saturated=saturated)
    new_x, new_y = forecasts(n, seed=1, saturated=saturated)
    model = getattr(calibre, f"{kind}Calibrator")
    # Folds by number keep a fit that searches on the rows themselves.
    options = {"cv": calibre.assign_folds(x, y)} if "cv" in model().get_params() else {}
    fits = model().fit(calibre.summarize(y, x)), model(**options).fit(x, y)
    pooled, exact = (calibre.log_loss(new_y, fitted.transform(new_x)) for fitted in fits)
    return pooled - exact


def summaries(n=10**6):
    yield from map(run_case, _timings())
    kinds = "Platt", "Isotonic", "VennAbers", "Spline", "Ensemble"
    lost = np.max([_held_out(kind, saturated, n) for kind in kinds for saturated in (False, True)])
    wrong = not lost <= _MOST_LOST
    yield reported("Worst held-out log loss added", n, note=f"{lost:.0e}", wrong=wrong)
