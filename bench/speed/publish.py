"""Write one run into the marked blocks of the README and the page on performance.

A block lies between ``<!--figures:NAMES-->`` and ``<!--end-->``, and is always replaced whole.
NAMES is ``run`` for the machine, ``headlines`` for the README's table, a list of suites with commas
between, or ``others`` for a section on each suite that no block names.
"""

import re

from calibre._bench.basics import duration

from .peer import ROOT

PAGES = "README.md", "docs/evidence/performance.md"
HEADLINES = [
    ("Isotonic fit", 10**4),
    ("Isotonic fit", 10**7),
    ("Ensemble fit", 10**5),
    ("Ensemble fit", 10**7),
    ("`calibration_report`", 10**5),
    ("`calibration_report`", 10**7),
    ("Five-fold isotonic, ready folds", 10**7),
    ("Temperature fit, 1,000 classes", 50_000),
]
_BLOCK = re.compile(r"(<!--figures:([\w,]+)-->\n).*?(<!--end-->)", re.DOTALL)
_COLUMNS = "Work", "Rows", "Time", "Peak", "Beside", "Speed-up", "Notes"
_LEAST_PEAK = 10e6


def _cases(run):
    """Return the records of each case, one for each peer, or refuse the run."""
    cases = {}
    for name, suite in run["suites"].items():
        for record in suite["records"]:
            key = record["title"], record.get("rows")
            if record.get("wrong"):
                raise SystemExit(f"Nothing was published: {key} in {name} gave a wrong answer.")
            records = cases.setdefault(key, [])
            if any(r["suite"] != name or r.get("peer") == record.get("peer") for r in records):
                raise SystemExit(f"Nothing was published: {key} was timed again in {name}.")
            records.append(record | {"suite": name})
    return cases


def _count(n):
    power = len(str(n)) - 1
    return f"10^{power}" if n == 10**power and power > 2 else f"{n:,}"


def _comparison(record):
    peer = speed_up = ""
    if "peer_seconds" in record:
        ratio = record["peer_seconds"] / record["seconds"]
        peer, speed_up = record["peer"], f"{ratio:,.0f}x" if ratio >= 10 else f"{ratio:#.2g}x"
    missed = [f"**missed {target}**" for target in record.get("missed", [])]
    return [
        peer,
        speed_up.replace(".x", "x"),
        ", ".join(filter(None, [record.get("note"), *missed])),
    ]


def _rows(records):
    """Yield a row for each peer. Only the first has the case's time, which is the least."""
    best = min(records, key=lambda record: record.get("seconds", 0))
    peak = best.get("peak") or 0
    case = [
        best["title"],
        _count(best["rows"]) if best.get("rows") else "",
        duration(best["seconds"]) if "seconds" in best else "",
        f"{peak / 1e6:,.0f} MB" if peak >= _LEAST_PEAK else "",
    ]
    for record in records:
        yield case + _comparison(record)
        case = [""] * len(case)


def _table(rows, without=()):
    if not rows:
        return "This run did not measure these."
    columns = [
        [name, "-", *cells]
        for name, *cells in zip(_COLUMNS, *rows, strict=True)
        if any(cells) and name not in without
    ]
    lines = zip(*columns, strict=True)
    return "\n".join("|" + "|".join(c.replace("|", r"\|") for c in line) + "|" for line in lines)


def _described(run):
    versions = ", ".join(map(" ".join, run["versions"].items()))
    text = f"The run was made on {run['date']}, on {run['machine']}, with {versions}."
    if failed := [name for name, suite in run["suites"].items() if not suite["finished"]]:
        text += f" These suites did not finish: {', '.join(failed)}."
    return text


def publish(run, root=ROOT):
    cases = _cases(run)
    texts = {root / page: (root / page).read_text("utf-8") for page in PAGES}
    blocks = [block for text in texts.values() for block in _BLOCK.finditer(text)]
    placed = {name for block in blocks for name in block[2].split(",")}

    def of_suites(*names):
        own = [records for records in cases.values() if records[0]["suite"] in names]
        return _table([row for records in own for row in _rows(records)])

    def content(names):
        if names == "run":
            return _described(run)
        if names == "headlines":
            rows = [next(_rows(cases[key])) for key in HEADLINES if key in cases]
            table = _table(rows, without=["Peak"])
            return f"{table}\n\nThe machine was {run['machine']}, on {run['date']}."
        if names == "others":
            others = (name for name in run["suites"] if name not in placed)
            return "\n\n".join(f"## {name.capitalize()}\n\n{of_suites(name)}" for name in others)
        return of_suites(*names.split(","))

    def filled(block):
        return f"{block[1]}\n{content(block[2])}\n\n{block[3]}"

    for path, text in {path: _BLOCK.sub(filled, text) for path, text in texts.items()}.items():
        path.write_text(text, "utf-8")
        print(f"Wrote {path.relative_to(root)}, of {len(text.split()):,} words.")
