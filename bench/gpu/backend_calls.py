"""The calls that every backend runs. To add one, add a row to ``CALLS``."""

from functools import partial

import numpy as np
from array_api_compat import array_namespace, device

import calibre
from calibre import IsotonicCalibrator, PlattCalibrator, TemperatureScaler
from calibre._bench import calls
from calibre._bench.calls import fit

from .internals import temperature_pass

RESAMPLES = 200


def up_to(power):
    return tuple(10**k for k in range(3, power + 1))


class Call:
    """One of the package's kind of calls, with the numbers of rows at which it is timed."""

    def __init__(self, name, inputs, function, sizes, tolerance=1e-9, classes=1):
        vars(self).update(calls.Call(name, inputs, function, tolerance, classes)._asdict())
        self.sizes = sizes


def main_call(name, sizes):
    """Return a call of ``calibre-xp bench``."""
    (call,) = (call for call in calls.CALLS if call.name == name)
    return Call(sizes=sizes, **call._asdict())


def linear_slopes(x, y):
    return calibre.VectorScaler(input="logit", linear=True).fit(x, y).slopes_


def slopes(kind):
    return lambda x, y: kind(input="logit").fit(x, y).slopes_


def as_float32(scaler, x):
    """Return the last row alone, so that checking it moves little to the host."""
    return scaler.transform(x, dtype=np.float32)[-1, :]


def meter(x, y):
    totals = calibre.CalibrationMeter(input="logit", class_axis=1)
    totals.update(y, x)
    report = totals.compute()
    return {"error": report.expected_calibration_error, "loss": report.log_loss}


def meter_of_images(x, y):
    """Read the same memory as (8 images, classes, pixels), so that no copy is timed."""
    return meter(x.reshape(8, x.shape[1], -1), y.reshape(8, -1))


def streamed(function, copies):
    """Give the rows so many times over, with no cache, since all would not fit on a card."""
    return lambda x, y: function(*calibre.stream([(x, y)] * copies, cache_bytes=0))


def _segments(x):
    return array_namespace(x).arange(x.shape[0], device=device(x)) % 100


def by_segment(x, y):
    model = calibre.SegmentedCalibrator().fit(x, y, segments=_segments(x))
    return model.transform(x, segments=_segments(x))


def by_label(x, y):
    """Read the same memory as rows of ten labels."""
    return calibre.MultiLabelCalibrator().fit_transform(x.reshape(-1, 10), y.reshape(-1, 10))


def table(y, x):
    return calibre.calibration_table(y, x, segments=_segments(x)).observed_expected


def statistics(y, x):
    found = calibre.validation_statistics(y, x)
    return {"slope": found.slope, "auc": found.auc, "ici": found.ici}


def net_benefit(y, x):
    return calibre.decision_curve(y, x).net_benefit


def threshold(y, x):
    return calibre.choose_threshold(y, x, precision=0.8).threshold


def payoffs(y, x):
    task = calibre.DecisionTask(cost=0.3, fraction=0.1)
    policies = {"model": calibre.DecisionPolicy(prediction="p", rule="rank")}
    return calibre.decision_report(
        y, {"p": x}, task=task, policies=policies, reference="model"
    ).values


def prior(x):
    return calibre.PriorShift(0.3, calibration_size=1000).fit(x).new_prior_


def models(y, x):
    return calibre.compare_models(y, {"old": x, "new": x * x}).rows["new"]["log_loss"]


def censoring(x, y):
    """Take times from the scores' later digits, so that about a third are censored early."""
    return calibre.outcome_at_horizon(x * 2.0**40 % 1.5, y, 1, x).weights.values


def stability(x):
    return calibre.score_stability(x, x * x).psi


def target_mean(x):
    return calibre.PriorShift(target_mean=0.3, y_min=0.01).fit(x).shift_


def grades(y, x):
    return calibre.calibration_table(y, x, grades=[0.01, 0.1, 0.5]).observed_expected


def matrix_ensemble(x, y):
    return calibre.EnsembleCalibrator(input="logit").fit(x, y).weights_


def falling(x, y):
    return calibre.CenteredIsotonicCalibrator(increasing=False).fit(1 - x, y)


def table_of_amounts(y, x):
    return calibre.calibration_table(y, x, segments=x).observed_expected


def grouped_report(y, x):
    return calibre.calibration_report(y, x, groups=np.arange(len(x)) // 10)


def top_few(x, y):
    """Fit a temperature to the log-probabilities that are over 1%."""
    xp = array_namespace(x)
    logs = x - xp.log(xp.sum(xp.exp(x), axis=1, keepdims=True))
    listed = xp.where(logs > np.log(0.01), logs, xp.full_like(logs, -np.inf))
    return TemperatureScaler(input="log_probability").fit(listed, y)


def summary_comparison(y, x):
    return calibre.compare_calibrators(calibre.summarize(y, x))


temperature = fit(TemperatureScaler, input="logit")
bands = partial(calibre.confidence_bands, n_resamples=RESAMPLES)
bootstrap = partial(calibre.bootstrap_ci, calibre.brier_score, n_resamples=RESAMPLES)

# Those with a target come first, so that a run which is cut short has them.
CALLS = [
    main_call("fit", up_to(8)),
    main_call("ready folds", up_to(8)),
    Call("Platt", "x y", fit(PlattCalibrator), up_to(8), 1e-7),
    Call("wide temperature", "x y", temperature, (100, 5000, 50_000), 1e-6, classes=1000),
    Call("temperature pass", "x y", temperature_pass, (5000, 50_000), 1e-6, classes=1000),
    Call("Platt, float32", "float32 y", fit(PlattCalibrator), up_to(8), 1e-6),
    Call("temperature transform", "scaler x", as_float32, (100, 5000, 50_000), 1e-6, classes=1000),
    main_call("temperature", up_to(7)),
    main_call("transform", up_to(8)),
    Call("saturated fit", "saturated y", fit(IsotonicCalibrator), up_to(8)),
    main_call("cv=5", up_to(7)),
    main_call("host folds", up_to(7)),
    Call("decomposition", "y x", calibre.score_decomposition, up_to(8)),
    Call("binned error", "y x", calibre.expected_calibration_error, up_to(8)),
    main_call("report", up_to(7)),
    Call("summary", "y x", calibre.summarize, up_to(8), 1e-7),
    Call("bands", "y x", bands, up_to(7), 1e-7),
    Call("test", "y x", partial(calibre.calibration_test, n_resamples=RESAMPLES), up_to(7), 1e-7),
    Call("bootstrap", "y x", bootstrap, up_to(7), 1e-7),
    Call("vector", "x y", slopes(calibre.VectorScaler), (1000, 5000, 50_000), 1e-4, classes=1000),
    Call("matrix", "x y", slopes(calibre.MatrixScaler), up_to(6), 1e-4, classes=10),
    Call("linear vector", "x y", linear_slopes, up_to(6), 1e-4, classes=10),
    main_call("ensemble", up_to(7)),
    Call("ensemble transform", "ensemble x", calibre.EnsembleCalibrator.transform, up_to(7)),
    Call("ensemble, 32 classes", "x y", matrix_ensemble, (500, 10_000), 1e-3, classes=32),
    Call("comparison", "x y", calibre.compare_calibrators, up_to(7), 1e-6),
    Call("comparison of a summary", "y x", summary_comparison, up_to(7), 1e-6),
    Call("falling", "x y", falling, up_to(7)),
    Call("table of amounts", "y x", table_of_amounts, up_to(7)),
    Call("report by group", "y x", grouped_report, up_to(7), 1e-7),
    Call("top few", "x y", top_few, (1000, 5000), 1e-4, classes=1000),
    Call("segments", "x y", by_segment, up_to(7), 1e-6),
    Call("labels", "x y", by_label, up_to(7), 1e-5),
    Call("table", "y x", table, up_to(7)),
    Call("statistics", "y x", statistics, up_to(6), 1e-6),
    Call("decision curve", "y x", net_benefit, up_to(7)),
    Call("threshold", "y x", threshold, up_to(8)),
    Call("payoffs", "y x", payoffs, up_to(7)),
    Call("prior", "x", prior, up_to(7), 1e-6),
    Call("models", "y x", models, up_to(6), 1e-6),
    Call("censoring weights", "x y", censoring, up_to(7)),
    Call("stability", "x", stability, up_to(8), 1e-7),
    Call("target mean", "x", target_mean, up_to(8), 1e-7),
    Call("grades", "y x", grades, up_to(7)),
    Call("meter", "x y", meter, (100, 5000, 50_000), 1e-6, classes=1000),
    Call("meter, images", "x y", meter_of_images, (8 * 32**2, 8 * 128**2, 8 * 512**2), 1e-6, 19),
    Call("temperature, 40 batches", "x y", streamed(temperature, 40), (100, 1000), 1e-6, 50_257),
    Call("fit, 10 batches", "x y", streamed(fit(IsotonicCalibrator), 10), up_to(8)),
]
BY_NAME = {call.name: call for call in CALLS}

H100_TARGETS = {
    ("fit", 10**8): 0.015,
    ("ready folds", 10**8): 0.025,
    ("Platt", 10**8): 0.010,
    ("wide temperature", 50_000): 0.003,
}
"""The most seconds for a call and a number of rows, with the data on the device."""
