"""The table by segment beside pandas, and the validation statistics beside the report.

The table's memory grows as rows plus segments. Integer labels are counted on their own device,
without a sort.
"""

import numpy as np

import calibre
from calibre._bench.basics import forecasts

from .harness import Case, call, run_case
from .race import race


def _with_terms(frame):
    """Add each row's terms: its log loss, and the square behind the interval."""
    y, p = frame["y"].to_numpy(), frame["p"].to_numpy()
    chance = np.clip(np.where(y == 1, p, 1 - p), 2.0**-52, 1 - 2.0**-52)
    return frame.assign(loss=-np.log(chance), square=(y - p) ** 2)


def _grouped(frame):
    sums = {name: (name, "sum") for name in ("y", "p", "loss", "square")}
    return frame.groupby("by").agg(count=("y", "size"), **sums)


def _difference(table, sums):
    theirs = sums["y"] / sums["p"], sums["loss"] / sums["count"]
    return np.abs(np.subtract([table.observed_expected, table.log_loss], theirs)).max()


def _tables(n, n_segments):
    import pandas as pd

    p, y = forecasts(n)
    numbers = pd.DataFrame(
        {"y": y, "p": p, "by": np.random.default_rng(1).integers(n_segments, size=n)}
    )
    names = np.array([f"store {number}" for number in range(n_segments)], object)

    def table(kind, frame, peer, theirs, target=None):
        def ours():
            return calibre.calibration_table(frame["y"], frame["p"], segments=frame["by"])

        title = f"`calibration_table`, {n_segments:,} {kind}"
        return race(title, n, ours, peer, theirs, target, _difference)

    yield table("integers", numbers, "pandas", lambda: _grouped(_with_terms(numbers)), 3)
    ready = _with_terms(numbers)
    yield table("integers", numbers, "pandas, given losses", lambda: _grouped(ready))
    text = numbers.assign(by=names[numbers["by"]])
    yield table("strings", text, "pandas", lambda: _grouped(_with_terms(text)))


def validation(n=10**7, n_segments=10_000):
    yield from _tables(n, n_segments)
    report = call("measure", function="calibration_report")
    for title, ours in [
        ("`validation_statistics`", call("measure", function="validation_statistics")),
        ("`validation_statistics`, grouped", call("grouped_statistics")),
        ("`decision_curve`", call("measure", function="decision_curve")),
    ]:
        case = Case(title, n // 10, ours, report, tolerance=None, peer="`calibration_report`")
        yield run_case(case)
