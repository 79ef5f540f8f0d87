"""A threshold beside our isotonic fit, and payoffs beside PyPI's calibre.

The payoffs are of two policies, with 2,000 resamples.
"""

from .harness import Case, call, run_case


def payoffs(rule):
    ours, theirs = (call("payoffs", by, rule=rule) for by in ("ours", "calibre 0.14"))
    return run_case(Case(f"`decision_report`, {rule}", 100_000, ours, theirs, 20, 1e-12))


def decisions():
    for measure in ("precision", "recall"):
        ours = call("threshold", **{measure: 0.95})
        title = f"`choose_threshold`, {measure}"
        yield run_case(Case(title, 10**7, ours, call("fit"), 0.5, None, peer="our isotonic"))
    yield payoffs("threshold")
    yield run_case(Case("`PriorShift`, estimated", 10**7, call("prior_shift")))
    for n in (10_000, 10**6):
        yield run_case(Case("`compare_models`, two", n, call("models")))
