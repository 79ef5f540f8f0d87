"""What is compared with what. Each suite yields one record a case.

A suite that is added to ``SUITES`` is run by default, and gets a table on the page.
"""

from .censoring import censoring
from .cluster import dask
from .command_line import cli, large_files
from .decisions import decisions, payoffs
from .exports import exports
from .harness import Case, call, first_calls, measured, reported, run_case
from .networks import long_stream, networks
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


def _report(n, target):
    name = "calibration_report"
    return beside_peer(f"`{name}`", n, target, "measure", 1e-4, function=name)


def _everyday_cases():
    sizes = 10**3, 10**5
    for n in (10**3, 10**4, 10**5):
        yield beside_sklearn("Isotonic fit", n, 1, "fit")
    yield from (beside_sklearn("Isotonic transform", n, 1, "transform") for n in sizes)
    yield from (beside_peer("Five-fold isotonic", n, 1, "out_of_fold") for n in sizes)
    yield from (_report(n, 1) for n in sizes)
    ensemble, isotonic = (
        call("calibrator", kind="Ensemble"),
        call("fit", SKLEARN, library="sklearn"),
    )
    for n in sizes:
        yield Case("Ensemble fit", n, ensemble, isotonic, None, None, peer=f"{SKLEARN}'s isotonic")
    yield from (Case("`compare_calibrators`", n, call("comparison")) for n in sizes)
    yield Case("`calibration_test`", 10**4, call("measure", function="calibration_test"))
    # The two libraries search different penalties, and draw different resamples.
    yield beside_peer("Nearly-isotonic fit", 20_000, 30, "calibrator", 0.2, kind="NearlyIsotonic")
    yield beside_peer(
        "`confidence_bands`", 20_000, 20, "measure", 5e-3, function="confidence_bands"
    )
    yield beside_peer("Brier interval", 10_000, 20, "brier_interval", 2e-3)


def everyday():
    yield from map(run_case, _everyday_cases())


def _isotonic_cases(n):
    yield beside_sklearn("Isotonic fit", n, 20, "fit", most_bytes=12 * n)
    yield Case("Isotonic fit", n, call("fit"), call("sort", "`np.sort`"), 1, None)
    # scikit-learn fits float32 scores in float32, and merges those within 1e-6 of each other.
    yield beside_sklearn("Isotonic fit, saturated float32", n, 6, "fit", 5e-3, saturated=True)
    yield beside_sklearn("Isotonic transform", n, 6, "transform")
    yield beside_peer("Five-fold isotonic", n, 8, "out_of_fold")
    ready, theirs = call("out_of_fold", ready=True), call("out_of_fold", PEER)
    yield Case("Five-fold isotonic, ready folds", n, ready, theirs, 25, most_bytes=28 * n)
    # The peer's rounding splits a flat run now and then, which moves a knot.
    yield beside_peer(
        "Five-fold centered", n // 10, 35, "out_of_fold", 0.05, kind="CenteredIsotonic"
    )


def _tenfold(title, n, timed, target=None):
    """Time a call beside itself on a tenth of the rows."""
    found, tenth = measured(timed, n), measured(timed, n // 10)
    beside = {"peer": "a tenth", "peer_seconds": tenth["seconds"], "target": target}
    return reported(title, n, seconds=found["seconds"], peak=found["peak"], **beside)


def isotonic():
    """Growth beyond tenfold comes from tables and sorts that no longer fit in cache."""
    yield from map(run_case, _isotonic_cases(10**7))
    yield _tenfold("Isotonic fit", 10**8, call("fit"), 1 / 12)
    yield from first_calls("five-fold call", call("out_of_fold"))


def evaluation():
    n, name = 10**6, "score_decomposition"
    yield run_case(_report(n, 20))
    yield run_case(beside_peer(f"`{name}`", n, 50, "measure", function=name))
    sweep = call("measure", function="sweep_calibration_error", separable=True)
    yield run_case(Case("Sweep error, nearly separable", n, sweep))
    yield run_case(Case("Report and rendered diagram", n, call("picture")))


def calibrators():
    theirs = call("venn_abers", "venn-abers", library="venn_abers")
    # Ours takes a score within a millionth of a training score for that score.
    title = "Venn-Abers fit and transform"
    yield run_case(Case(title, 10**6, call("venn_abers"), theirs, 10, 1e-4))
    yield run_case(beside_sklearn("Platt fit", 10**7, 15, "platt", 1e-3))
    title = "Temperature fit, 1,000 classes"
    yield run_case(beside_sklearn(title, 50_000, 3, "temperature", 1e-3, 50e6))
    theirs = call("temperature", "one `cross_entropy`", library="torch")
    yield run_case(Case(title, 50_000, call("temperature"), theirs, 0.4, None))
    theirs, name = call("out_of_fold", PEER, kind="CenteredIsotonic"), f"{PEER}'s five-fold"
    yield run_case(
        Case("`compare_calibrators`", 10**6, call("comparison"), theirs, 1, None, peer=name)
    )


def large():
    """The slowest peers, the largest inputs, and the worst cases of the portable path."""
    # The two search different grids.
    yield run_case(beside_peer("Spline fit", 20_000, 10, "calibrator", 0.05, kind="Spline"))
    yield payoffs("rank")
    yield _tenfold("Five-fold isotonic, ready folds", 10**8, call("out_of_fold", ready=True))
    yield _tenfold("Report and rendered diagram", 10**7, call("picture"))
    for shape in ("ramp", "alternating"):
        for kind, options in (("Isotonic", {}), ("NearlyIsotonic", {"lam": 0.3})):
            timed = call("worst_case", shape=shape, kind=kind, **options)
            yield run_case(Case(f"Portable {kind}, {shape}", 10**6, timed))
    yield long_stream()
    yield from large_files()


LONG = "large", "dask"
"""The suites that run only when they are named."""
SUITES = {
    suite.__name__: suite
    for suite in (
        everyday,
        isotonic,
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
