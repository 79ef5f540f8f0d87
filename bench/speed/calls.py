"""The calls that are timed. Each takes a size, does its set-up, and returns what to time.

This file also runs in the peer's environment, where ``calibre`` is PyPI's package of that name.
"""

import io
import runpy
import tempfile
from pathlib import Path

import numpy as np

_BASICS = runpy.run_path(str(Path(__file__).parents[2] / "calibre" / "_bench" / "basics.py"))
GRID, forecasts, timed, best_time = map(_BASICS.get, ["GRID", "forecasts", "timed", "best_time"])


def _isotonic(library):
    if library == "sklearn":
        from sklearn.isotonic import IsotonicRegression

        return IsotonicRegression(out_of_bounds="clip")
    import calibre

    return calibre.IsotonicCalibrator()


def fit(n, library="calibre", saturated=False):
    x, y = forecasts(n, saturated=saturated)
    model = _isotonic(library)
    return lambda: model.fit(x, y)


def sort(n):
    x, _ = forecasts(n)
    return lambda: np.sort(x)


def transform(n, library="calibre"):
    x, y = forecasts(n)
    model = _isotonic(library).fit(x, y)
    return lambda: model.transform(x)


def out_of_fold(n, kind="Isotonic", ready=False):
    import calibre

    x, y = forecasts(n)
    cv = calibre.assign_folds(x, y) if ready else 5
    return lambda: calibre.cross_val_calibrate(getattr(calibre, f"{kind}Calibrator")(), x, y, cv=cv)


def calibrator(n, kind, **parameters):
    import calibre

    x, y = forecasts(n)
    return lambda: getattr(calibre, f"{kind}Calibrator")(**parameters).fit(x, y)


def measure(n, function, separable=False, **options):
    import calibre

    x, y = forecasts(n)
    if function == "consistency_bands":
        return lambda: calibre.consistency_bands(x, **options)
    if separable:  # but for one row, since wholly ordered labels are an easier case
        y = x > 0.5
        y[np.argsort(x)[n - y.sum() - 2]] = True
    return lambda: getattr(calibre, function)(y, x, **options)


def brier_interval(n):
    import calibre

    x, y = forecasts(n)
    return lambda: calibre.bootstrap_ci(calibre.brier_score, y, x)


def picture(n):
    """Report on the rows, and render their reliability diagram."""
    from matplotlib.figure import Figure

    import calibre

    x, y = forecasts(n)

    def call():
        figure = Figure()
        calibre.corp_reliability(y, x).plot(ax=figure.subplots())
        figure.savefig(io.BytesIO())
        return calibre.calibration_report(y, x)

    return call


def page(n, n_segments):
    """Write the page of a report and return its size. With segments it shows before and after."""
    import calibre

    x, y = forecasts(n)
    options = {}
    if n_segments:
        options["calibrated"] = calibre.PlattCalibrator().fit_transform(x, y)
        options["segments"] = np.arange(n) % n_segments

    def call():
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "report.html")
            calibre.html_report(y, x, path, **options)
            return path.stat().st_size

    return call


def grouped_statistics(n):
    import calibre

    x, y = forecasts(n)
    groups = np.arange(n) // 10
    return lambda: calibre.validation_statistics(y, x, groups=groups)


def platt(n, library="calibre"):
    if library == "calibre":
        return calibrator(n, "Platt")
    from sklearn.linear_model import LogisticRegression

    x, y = forecasts(n)
    log_odds = np.log(x / (1 - x))[:, None]
    return lambda: LogisticRegression(C=np.inf).fit(log_odds, y)


def venn_abers(n, library="calibre"):
    (x, y), (queries, _) = forecasts(n), forecasts(n, seed=1)
    if library == "calibre":
        import calibre

        return lambda: calibre.VennAbersCalibrator().fit(x, y).transform(queries)
    from venn_abers import VennAbers

    x, queries = (np.column_stack([1 - p, p]) for p in (x, queries))

    def call():
        model = VennAbers()
        model.fit(x, y)
        return model.predict_proba(queries)[0][:, 1]

    return call


def temperature(n, library="calibre"):
    rng = np.random.default_rng(0)
    logits = 2 * rng.standard_normal((n, 1000), np.float32)
    y = np.array([np.argmax(row + rng.gumbel(size=row.size)) for row in logits])
    y[:1000] = np.arange(1000)
    logits *= 1.8
    if library == "calibre":
        import calibre

        return lambda: calibre.TemperatureScaler(input="logit").fit(logits, y).transform(logits[:5])
    if library == "torch":  # one evaluation of the loss, as a yardstick
        import torch

        tensors = torch.from_numpy(logits), torch.from_numpy(y)
        return lambda: torch.nn.functional.cross_entropy(*tensors).item()
    from calibre._bench.runners import sklearn_temperature

    return lambda: sklearn_temperature(logits, y).predict_proba(logits[:5])


def comparison(n):
    import calibre

    x, y = forecasts(n)
    return lambda: list(calibre.compare_calibrators(x, y).scores.values())


def plain_sums(n):
    x, y = forecasts(n)
    return lambda: x.sum() + y.sum()


def summary(n):
    import calibre

    x, y = forecasts(n)
    return lambda: calibre.summarize(y, x).n_cells


def ensemble_transform(n):
    import calibre

    x, y = forecasts(n)
    model = calibre.EnsembleCalibrator().fit(x, y)
    return lambda: model.transform(x)


def summary_comparison(n):
    import calibre

    summary = calibre.summarize(*forecasts(n)[::-1])
    return lambda: list(calibre.compare_calibrators(summary).scores.values())


def worst_case(n, shape, kind, **parameters):
    """Fit an adversarial sequence on the portable path."""
    import calibre
    from calibre.backends._dispatch import untuned

    x = np.arange(n) / n
    y, w = np.arange(n) % 2, None
    if shape == "ramp":
        y, w = np.append(x[:-1], 0), np.append(np.ones(n - 1), 1e3 * n)

    def call():
        with untuned():
            return getattr(calibre, f"{kind}Calibrator")(**parameters).fit(x, y, w)

    return call


def threshold(n, **target):
    import calibre

    x, y = forecasts(n)
    return lambda: calibre.choose_threshold(y, x, **target).threshold


def payoffs(n, rule):
    """Two policies, of which one has ties, with the default 2,000 resamples.

    No forecast equals the cost, since there we act and PyPI's calibre does not.
    """
    import calibre

    x, y = forecasts(n)
    columns = {"fine": x, "coarse": x.round(1)}
    options = {
        "task": calibre.DecisionTask(cost=0.35, fraction=0.1 if rule == "rank" else None),
        "policies": {name: calibre.DecisionPolicy(prediction=name, rule=rule) for name in columns},
        "reference": "fine",
    }
    return lambda: list(calibre.decision_report(y, columns, **options).values.values())


def prior_shift(n):
    import calibre

    x, _ = forecasts(n)
    return lambda: calibre.PriorShift(0.3, calibration_size=1000).fit(x)


def models(n):
    import calibre

    x, y = forecasts(n)
    columns = {"old": x, "new": np.sqrt(x)}
    return lambda: calibre.compare_models(y, columns).rows["new"]["log_loss"]


def answer(result):
    """Reduce a result to a few numbers that two libraries should agree on."""
    if hasattr(result, "transform"):
        return result.transform(GRID)
    if hasattr(result, "predict_proba"):
        return result.predict_proba(np.log(GRID / (1 - GRID))[:, None])[:, 1]
    if hasattr(result, "to_dict"):
        result = result.to_dict()
    if isinstance(result, dict):
        names = [name for name in _COMPARED if name in result]
        return np.array([np.mean(result[name]) for name in names])
    values = np.ravel(result)
    return values[:: 1 + values.size // 5000]


_COMPARED = (
    *("mean_score", "brier_score", "miscalibration", "discrimination", "uncertainty"),
    *("lower", "upper", "smooth_calibration_error", "debiased_calibration_error"),
)
