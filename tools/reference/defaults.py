"""The defaults that bear on results, read from the signatures."""

import inspect
from collections import defaultdict

import calibre

SUBJECTS = {
    "Kind of score": ["input"],
    "Bins": ["n_bins", "strategy"],
    "Error": ["norm", "estimator"],
    "Loss": ["score", "scoring", "eps"],
    "Level": ["level", "interval_level"],
    "Resampling": ["n_resamples", "interval_n_resamples", "method", "interval_method"],
    "Folds": ["cv", "max_cv_samples"],
    "Seed": ["random_state"],
    "Smoothing": ["smoothing"],
    "Axis of classes": ["class_axis"],
}
MOST_NAMED = 12
"""A parameter's commonest default is not listed call by call beyond this many."""


def _calls_by_default(parameter: str) -> dict[str, list[str]]:
    found = defaultdict(list)
    for name in calibre.__all__:
        thing = getattr(calibre, name)
        if inspect.isclass(thing) and issubclass(thing, Exception):
            continue
        declared = inspect.signature(thing).parameters.get(parameter)
        if declared is not None and declared.default is not declared.empty:
            found[repr(declared.default).replace("'", '"')].append(name)
    if not found:
        raise ValueError(f"No public call has a default {parameter}; remove it from SUBJECTS.")
    return found


def _rows(parameter: str) -> list[list[str]]:
    """Return a row for each default of the parameter, with the commonest last."""
    found = sorted(_calls_by_default(parameter).items(), key=lambda item: len(item[1]))
    rows = [[f"`{default}`", ", ".join(f"`{name}`" for name in names)] for default, names in found]
    if len(found[-1][1]) > MOST_NAMED:
        rows[-1][1] = "Every other call that has it" if len(found) > 1 else "Every call that has it"
    return [[f"`{parameter}`", *row] for row in rows]


def table() -> list[list[str]]:
    """Return the header, and a row for each default of each parameter."""
    rows = [["Subject", "Parameter", "Default", "In"]]
    for subject, parameters in SUBJECTS.items():
        found = [row for parameter in parameters for row in _rows(parameter)]
        rows += [[subject if number == 0 else "", *row] for number, row in enumerate(found)]
    return rows
