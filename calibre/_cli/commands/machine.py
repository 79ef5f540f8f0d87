"""The commands that try out this machine: ``info``, ``demo`` and ``bench``."""

import io
import sys
import warnings
from argparse import Namespace
from typing import Any

import calibre

from ..._bench import findings
from ..arguments import named_columns
from ..messages import note
from ..output import check_outputs, print_result, write_figure

SIZES = [10**power for power in range(3, 8)]


def info(_: Namespace) -> None:
    print(*findings.versions(), "", *findings.machine()["devices"], sep="\n")


def demo(_: Namespace) -> None:
    from sklearn.datasets import load_digits
    from sklearn.model_selection import train_test_split
    from sklearn.naive_bayes import GaussianNB

    pixels, digits = load_digits(return_X_y=True)
    train, held, train_labels, labels = train_test_split(
        pixels, digits % 2, train_size=0.3, random_state=0
    )
    # Naive Bayes counts each of 64 correlated pixels as fresh evidence, and so is overconfident.
    model = GaussianNB(var_smoothing=0.01).fit(train, train_labels)
    device = calibre.available_devices()[:2][-1]
    scores = calibre.to_device(model.predict_proba(held)[:, 1], device)
    comparison = calibre.compare_calibrators(scores, labels)
    calibrated = calibre.cross_val_calibrate(calibre.EnsembleCalibrator(), scores, labels)

    print(f"Is this digit odd? Naive Bayes on {labels.size} held-out images.")
    print(f"Device: {device}\n\n{comparison}\n")
    before, after = (calibre.score_decomposition(labels, p) for p in (scores, calibrated))
    print(f"{'Brier score':16}{'before':>8}{'after':>8}   (EnsembleCalibrator, out of fold)")
    for (name, old), new in zip(before.items(), after.values(), strict=True):
        print(f"{name.replace('_', ' '):16}{old:8.4f}{new:8.4f}")
    before_loss, after_loss = (calibre.log_loss(labels, p) for p in (scores, calibrated))
    print(f"{'Log loss':16}{before_loss:8.4f}{after_loss:8.4f}\n")
    print("For one answer: calibre.EnsembleCalibrator().fit(scores, labels).transform(new_scores)")


def bench(arguments: Namespace) -> int:
    from ..._bench import calls, schedule

    if arguments.file is None and (arguments.score or named_columns(arguments)):
        raise ValueError("Columns are named, but no file. Put it first: bench FILE --score COL.")
    check_outputs(arguments, arguments.plot)
    if arguments.plot:
        from matplotlib.figure import Figure

        image_format = arguments.plot.suffix[1:] or "png"
        Figure().savefig(io.BytesIO(), format=image_format)  # to fail before the run
    runners = schedule.runners_for(arguments.device)
    asked = sorted({size for sizes in arguments.rows or () for size in sizes})
    inputs: Any = calls.generated
    sizes, n_classes = SIZES, None
    if arguments.file:
        from ..read.dataset import read_dataset

        data = read_dataset(arguments)
        columns = data.scores, data.labels, data.weights, data.groups
        inputs = calls.drawn_from(*columns, data.inputs.kind)
        sizes = [size for size in SIZES if size < data.n_rows] + [data.n_rows]
        n_classes = data.n_classes or 2
        if asked and asked[-1] > data.n_rows:
            note(f"Sizes over the file's {data.n_rows:,} rows are drawn with replacement.")
    with warnings.catch_warnings(action="ignore"):  # they are about the rows, not about speed
        progress = sys.stderr.isatty()
        records = schedule.run(runners, asked or sizes, inputs, n_classes, not asked, progress)
        texts, fields = findings.report(list(records))
    print_result(arguments, texts, fields, arguments.plot)
    if arguments.plot:
        figure = findings.figure(fields["results"], fields["machine"]["processor"])
        write_figure(figure, arguments.plot, dpi="figure")
    return int(any(not r["agrees"] and r["backend"] != findings.PEER for r in fields["results"]))
