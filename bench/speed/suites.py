"""What is compared with what. Each suite yields one record a case."""

from .censoring import censoring
from .cluster import dask
from .command_line import cli
from .decisions import decisions
from .exports import exports
from .harness import Case, call, first_calls, measured, run_case, verdict
from .networks import networks
from .scaling import scaling
from .segments import segments
from .stability import stability
from .summaries import summaries
from .validation import validation

PEER, SKLEARN = "calibre 0.14", "scikit-learn"


def beside_peer(title, n, target, name, tolerance=1e-9, **options):
    return Case(title, n, call(name, **options), call(name, PEER, **options), target, tolerance)


def beside_sklearn(title, n, target, name, tolerance=1e-9, most_bytes=None, **options):
    theirs = call(name, SKLEARN, library="sklearn", **options)
    return Case(title, n, call(name, **options), theirs, target, tolerance, most_bytes)


def _isotonic_cases(large, medium, small, target):
    def memory(bytes_a_row):
        return bytes_a_row * large if large >= 10**7 else None

    yield beside_sklearn("isotonic fit", large, target(20), "fit", most_bytes=memory(12))
    # scikit-learn fits float32 scores in float32, and merges those within 1e-6 of each other.
    yield beside_sklearn("isotonic fit, saturated", large, target(6), "fit", 5e-3, saturated=True)
    yield beside_sklearn("transform", large, target(6), "transform")
    yield beside_peer("out of fold, isotonic, cv=5", large, target(8), "out_of_fold")
    ready, theirs = call("out_of_fold", ready=True), call("out_of_fold", PEER)
    yield Case("out of fold, ready folds", large, ready, theirs, target(25), most_bytes=memory(28))
    # The peer's rounding splits a flat run now and then, which moves a knot.
    yield beside_peer(
        "out of fold, centered", medium, target(35), "out_of_fold", 0.05, kind="CenteredIsotonic"
    )
    # The peer searches other penalties.
    yield beside_peer(
        "nearly isotonic, lam='auto'", small, target(30), "calibrator", 0.2, kind="NearlyIsotonic"
    )
    yield beside_peer(
        "score_decomposition", medium, target(50), "measure", function="score_decomposition"
    )


def isotonic():
    n = 10**7
    yield first_calls(call("out_of_fold"))
    yield from map(run_case, _isotonic_cases(n, 10**6, 20_000, lambda floor: floor))
    yield run_case(Case("isotonic fit", n, call("fit"), call("sort", "np.sort"), 1, None))
    yield run_case(Case("host folds alone", n, call("folds")))
    share = measured(call("folds"), n)["seconds"] / measured(call("out_of_fold"), n)["seconds"]
    print(f"Host folds are {share:.0%} of the call with cv=5.")


def small():
    yield from map(run_case, _isotonic_cases(1000, 1000, 1000, lambda floor: 1))


def large():
    yield run_case(Case("isotonic fit", 10**7, call("fit")))
    yield run_case(Case("isotonic fit", 10**8, call("fit")))
    growth = measured(call("fit"), 10**8)["seconds"] / measured(call("fit"), 10**7)["seconds"]
    print(
        f"Ten times the rows take {growth:.1f} times as long (target 12 {verdict(growth <= 12)})."
    )
    for n in (10**7, 10**8):
        yield run_case(Case("out of fold, ready folds", n, call("out_of_fold", ready=True)))
    for shape in ("ramp", "alternating"):
        for kind, options in (("Isotonic", {}), ("NearlyIsotonic", {"lam": 0.3})):
            timed = call("worst_case", shape=shape, kind=kind, **options)
            yield run_case(Case(f"portable {kind}, {shape}", 10**6, timed))


def evaluation():
    yield run_case(
        beside_peer("calibration_report", 10**6, 20, "measure", 1e-4, function="calibration_report")
    )
    # The two draw different resamples.
    yield run_case(
        beside_peer("confidence_bands", 20_000, 20, "measure", 5e-3, function="confidence_bands")
    )
    yield run_case(beside_peer("Brier interval", 10_000, 20, "brier_interval", 2e-3))
    sweep = call("measure", function="sweep_calibration_error", separable=True)
    for title, timed, sizes in [
        ("Brier interval", call("brier_interval"), [10**5]),
        ("sweep error, nearly separable", sweep, [10**5, 10**6]),
        ("report and rendered diagram", call("picture"), [10**6, 10**7]),
        ("confidence_bands", call("measure", function="confidence_bands"), [10**5]),
    ]:
        yield from (run_case(Case(title, n, timed)) for n in sizes)


def calibrators():
    # The two search different grids.
    yield run_case(beside_peer("spline, 'auto'", 20_000, 10, "calibrator", 0.05, kind="Spline"))
    theirs = call("venn_abers", "venn-abers", library="venn_abers")
    yield run_case(Case("Venn-Abers fit and predict", 10**6, call("venn_abers"), theirs, 10))
    yield run_case(beside_sklearn("Platt", 10**7, 15, "platt", 1e-3))
    yield run_case(
        beside_sklearn("temperature, 1,000 classes", 50_000, 3, "temperature", 1e-3, 50e6)
    )
    theirs = call("temperature", "one torch cross_entropy", library="torch")
    yield run_case(
        Case("temperature, 1,000 classes", 50_000, call("temperature"), theirs, 0.4, None)
    )
    theirs = call("out_of_fold", PEER, kind="CenteredIsotonic")
    yield run_case(Case("compare_calibrators", 10**6, call("comparison"), theirs, 1, None))


SUITES = {
    suite.__name__: suite
    for suite in (
        isotonic,
        small,
        large,
        evaluation,
        calibrators,
        summaries,
        scaling,
        validation,
        decisions,
        censoring,
        stability,
        networks,
        segments,
        exports,
        cli,
        dask,
    )
}
