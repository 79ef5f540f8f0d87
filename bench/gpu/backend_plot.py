"""The backend benchmark as a picture: one panel for each call."""

import math

from .findings import SORT_FREE, SORTED, series

_COLUMNS = 4
_STYLES = {None: "o-", SORTED: ":", SORT_FREE: "--"}


def plot(records, title, path):
    try:
        from matplotlib.figure import Figure
    except ImportError:
        print("No plot: Matplotlib is missing. Install the extra 'plots'.")
        return
    timed = [record for record in records if record["seconds"] is not None]
    works = list(dict.fromkeys(record["work"] for record in timed))
    backends = list(dict.fromkeys(record["backend"] for record in timed))
    if not works:
        return
    height = math.ceil(len(works) / _COLUMNS)
    figure = Figure(figsize=(4 * _COLUMNS, 1 + 3 * height), layout="constrained")
    for place, work in enumerate(works, 1):
        ax = figure.add_subplot(height, _COLUMNS, place, title=work)
        for number, backend in enumerate(backends):
            for forced, style in _STYLES.items():
                if times := series(records, backend, work, forced):
                    label = f"{backend}, {forced}" if forced else backend
                    ax.loglog(list(times), list(times.values()), f"C{number}{style}", label=label)
        ax.legend(fontsize="small")
    figure.supxlabel("rows")
    figure.supylabel("seconds")
    figure.suptitle(title)
    figure.savefig(path)
