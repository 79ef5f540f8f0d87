"""The table by segment beside pandas, and the validation statistics beside the report."""

import tracemalloc

import numpy as np

import calibre

from .calls import forecasts
from .harness import duration, verdict
from .worker import timed

ROUNDS = 5


def _race(title, n, ours, peer, theirs, target=None, difference=None):
    """Time two calls in turn, so that a busy machine slows both, and keep the best of each."""
    answers = ours(), theirs()
    seconds, peer_seconds = np.min(
        [[timed(f)[0] for f in (ours, theirs)] for _ in range(ROUNDS)], 0
    )
    tracemalloc.start()
    ours()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    record = {"title": title, "rows": n, "seconds": seconds, "peak": peak}
    record |= {"peer": peer, "peer_seconds": peer_seconds}
    ratio = peer_seconds / seconds
    line = f"{title:44}{n:>12,}{duration(seconds):>10}  peak {peak / n:.1f} B/row"
    line += f"  {peer} {duration(peer_seconds)}: {ratio:.2g}x"
    if target:
        line += f" (target {target:g}x {verdict(ratio >= target)})"
    if difference:
        gap = float(difference(*answers))
        record |= {"difference": gap, "wrong": not gap <= 1e-9}
        line += f", {'ANSWERS DIFFER by' if record['wrong'] else 'agree to'} {gap:.0e}"
    print(line, flush=True)
    return record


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

    def race(kind, frame, peer, theirs, target=None):
        def ours():
            return calibre.calibration_table(frame["y"], frame["p"], by=frame["by"])

        return _race(f"table, {n_segments:,} {kind}", n, ours, peer, theirs, target, _difference)

    yield race("integers", numbers, "pandas", lambda: _grouped(_with_terms(numbers)), 3)
    ready = _with_terms(numbers)
    yield race("integers", numbers, "pandas, terms ready", lambda: _grouped(ready))
    text = numbers.assign(by=names[numbers["by"]])
    yield race("strings", text, "pandas", lambda: _grouped(_with_terms(text)))


def validation(n=10**7, n_segments=10_000):
    yield from _tables(n, n_segments)
    p, y = forecasts(n // 10)
    groups = np.arange(p.size) // 10
    for title, ours in [
        ("validation_statistics", lambda: calibre.validation_statistics(y, p)),
        ("the same, in groups of 10", lambda: calibre.validation_statistics(y, p, groups=groups)),
        ("decision_curve", lambda: calibre.decision_curve(y, p)),
    ]:
        yield _race(title, p.size, ours, "report", lambda: calibre.calibration_report(y, p))
