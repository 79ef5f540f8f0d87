"""A threshold beside our isotonic fit, and payoffs beside PyPI's calibre."""

from .harness import Case, call, run_case


def decisions():
    for measure in ("precision", "recall"):
        ours = call("threshold", **{measure: 0.95})
        yardstick = call("fit", "our isotonic fit")
        yield run_case(Case(f"choose_threshold, {measure}", 10**7, ours, yardstick, 0.5, None))
    for rule in ("threshold", "rank"):
        ours, theirs = (call("payoffs", by, rule=rule) for by in ("ours", "calibre 0.14"))
        yield run_case(Case(f"decision_report, by {rule}", 100_000, ours, theirs, 20, 1e-12))
    yield run_case(Case("PriorShift, estimated", 10**7, call("prior_shift")))
    for n in (10_000, 10**6):
        yield run_case(Case("compare_models, two", n, call("models")))
