"""The commands and their flags."""

import argparse
import glob
import math
import os
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Any, NoReturn

from .. import __version__

COMMANDS = {
    "report": ("report", "say how well calibrated the scores are"),
    "compare": ("fit", "say which calibrator does best out of fold, if any"),
    "fit": ("fit", "fit a calibrator and save it"),
    "summarize": ("summaries", "total a file into a small one, for report, compare and fit"),
    "apply": ("apply", "add calibrated values to a file"),
    "export": ("export", "write a saved calibrator for a database or a runtime"),
    "threshold": ("report", "choose a threshold that meets a precision, a recall or another rate"),
    "compare-models": ("report", "say which of several score columns is better, and why"),
    "bench": ("machine", "time the main calls on each device, on made-up rows or a file's"),
    "stability": (
        "stability",
        "say whether new scores are distributed as old ones, with no labels",
    ),
    "demo": ("machine", "calibrate a real, overconfident model"),
    "info": ("machine", "print versions and devices"),
}
"""The module of each command, and its help."""
METHODS = {
    "platt": "PlattCalibrator",
    "beta": "BetaCalibrator",
    "spline": "SplineCalibrator",
    "isotonic": "IsotonicCalibrator",
    "centered": "CenteredIsotonicCalibrator",
    "nearly_isotonic": "NearlyIsotonicCalibrator",
    "venn_abers": "VennAbersCalibrator",
    "temperature": "TemperatureScaler",
    "vector": "VectorScaler",
    "matrix": "MatrixScaler",
    "ensemble": "EnsembleCalibrator",
}
"""The class of each ``--method``, in the order of a comparison."""
INPUTS = ("probability", "logit", "log_probability", "clipped")
FORMATS = ("csv", "tsv", "parquet", "feather", "jsonl", "npy")
DIRECTIONS = ("increasing", "decreasing", "rising", "falling", "auto")
DIALECTS = ("ansi", "sqlite", "duckdb", "postgres", "mysql", "spark", "bigquery", "snowflake")


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        if message.endswith("required: file"):
            message += "; put it before the flags"
        if message.startswith("unrecognized") and any(f".{name}" in message for name in FORMATS):
            message += "; for several parts, name their folder or put the glob in quotes"
        self.exit(2, f"error: {message}. See {self.prog} --help.\n")


def _typed(expected: str, convert: Any, is_valid: Callable[[Any], Any]) -> Callable[[str], Any]:
    """Return a flag's type, which converts the text and checks the value."""

    def read(text: str) -> Any:
        with suppress(ValueError, LookupError):
            value = convert(text)
            if is_valid(value):
                return value
        raise argparse.ArgumentTypeError(f"expected {expected}, found {text!r}")

    return read


def _whole_number(least: int) -> Callable[[str], int]:
    return _typed(f"a whole number from {least}", int, lambda number: least <= number < 2**32)


_number = _typed("a number from 0", float, lambda number: 0 <= number < math.inf)
_share = _typed("a number between 0 and 1", float, lambda number: 0 < number < 1)
_error = _typed("a number from 0 to below 1", float, lambda number: 0 <= number < 1)
_ratio = _typed("a number from 1", float, lambda number: 1 <= number < math.inf)
_probability = _typed("a probability from 0 to 1", float, lambda number: 0 <= number <= 1)
_grades = _typed(
    "rising probabilities, such as 0.01,0.05,0.2",
    lambda text: [edge for edge in map(float, text.split(",")) if edge not in (0, 1)],
    lambda edges: edges and all(low < high for low, high in pairwise([0, *edges, 1])),
)
_size = _typed("whole numbers from 100", float, lambda size: size >= 100 and size.is_integer())
_encoding = _typed("an encoding such as utf-8, cp1251 or shift_jis", str, "a".encode)


def _sizes(text: str) -> list[int]:
    return [int(_size(size)) for size in text.split(",")]


def _column_with_bins(text: str) -> tuple[str, dict[str, Any]]:
    """Read ``age``, ``age=4`` or ``age=30,65`` as a name and options of ``numeric_segments``."""
    name, equals, bins = text.rpartition("=")
    with suppress(ValueError):
        if equals and "," in bins:
            return name, {"bins": [float(edge) for edge in bins.split(",") if edge]}
        if equals:
            return name, {"bins": int(bins)}
    return text, {}


def _snake_case(name: str) -> str:
    return name.lower().replace("-", "_")


def _add_scores(command: argparse.ArgumentParser, n_files: Any, column_is: str) -> None:
    add = command.add_argument
    words = (
        "text, Parquet, Feather, JSON Lines, .xlsx, .npy or .npz, which may be compressed, or a "
        "folder or glob of such files; - is standard input"
    )
    if n_files == "+":
        words += "; or any number of summaries, with no --score or --label"
    if n_files == 2:
        words = f"the old scores and the new, each a summary or {words}"
    add("file", type=Path, nargs=n_files, help=words)
    words = f"the scores; several columns, or a matrix, have one for each {column_is}"
    add("--score", nargs="+", action="extend", metavar="COL", help=words)
    add("--input", type=_snake_case, choices=INPUTS, help="what the scores are (by their range)")
    add("--percent", action="store_true", help="scores run from 0 to 100, without a %% sign")
    add("--decimal", choices=("point", "comma"), help="the decimal mark, where it is ambiguous")
    add("--encoding", type=_encoding, metavar="NAME", help="of text, such as cp1251 or shift_jis")
    add("--sheet", metavar="NAME", help="the sheet of a workbook, if several have the columns")
    words = "leave out rows with an empty or bad cell; with --multi-label, just such labels"
    add("--drop-missing", action="store_true", help=words)
    add("--device", default="auto", metavar="auto|cpu|cuda", help="where to compute (auto)")


def _add_weights(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("--weight", metavar="COL", help="row weights")
    words = "weights count identical rows, or are survey or down-sampling weights"
    add("--weight-kind", choices=("frequency", "sampling"), help=words)
    add("--group", metavar="COL", help="rows with the same value are related")


def _add_labels(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    words = "what happened: a column, a 0/1 column for each class, or FILE or FILE:COL"
    add("--label", nargs="+", metavar="COL", help=words)
    add("--predicted", metavar="COL", help="the predicted label, of which the score is confidence")
    labels: dict[str, Any] = {"nargs": "+", "action": "extend", "metavar": "LABEL"}
    add("--positive", **labels, help="each spelling of the label whose chance the score gives")
    either = command.add_mutually_exclusive_group().add_argument
    either("--negative", **labels, help="each spelling of the other label")
    either("--one-vs-rest", action="store_true", help="every label but --positive is negative")
    add("--classes", nargs="+", metavar="LABEL", help="the label of each score column, in order")
    add("--ties", choices=("half", "drop"), help="for outcomes coded 0.5: half a win, or left out")
    _add_weights(command)
    add = command.add_argument_group("in place of --label, for censored outcomes").add_argument
    add("--duration", metavar="COL", help="the time to the event, or to the end of follow-up")
    add("--event", metavar="COL", help="0 or no for a censored row, or else the event's number")
    add("--horizon", type=_number, metavar="T", help="the time that the scores forecast for")
    add("--cause", type=_whole_number(1), metavar="K", help="the event that they forecast (1)")


def _add_segments(command: argparse.ArgumentParser, purpose: str) -> None:
    add = command.add_argument
    add("--by", action="append", metavar="COL", help=f"{purpose} in this column; may repeat")
    add(
        "--numeric",
        action="append",
        type=_column_with_bins,
        metavar="COL[=N|=EDGE,...]",
        help="a column of --by holds amounts: cut it into 8 bins, N bins, or at these edges",
    )
    add("--categorical", action="append", metavar="COL", help="never cut this column into bins")


def _add_fitting(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("--cv", type=_whole_number(2), default=5, help="the number of folds (5)")
    add("--time", metavar="COL", help="dates or numbers: train on earlier rows only")
    add("--date-order", choices=("dmy", "mdy", "ymd"), help="for dates such as 01/02/2024")
    words = "whether the chance rises with the score; by default yes, unless it plainly falls"
    add("--direction", type=str.lower, choices=DIRECTIONS, help=words)
    add(
        "--smoothing",
        type=lambda text: text if text == "auto" else _number(text),
        metavar="auto|E",
        help="added to probabilities before their logarithm, for scores of exactly 0 or 1",
    )
    words = "keep a temperature between exp(-L) and exp(L)"
    add("--max-log-temperature", type=_number, metavar="L", help=words)


def _add_output(command: argparse.ArgumentParser, metavar: str) -> None:
    add = command.add_argument
    words = "the file to write; - is standard output"
    add("-o", "--output", required=True, type=Path, metavar=metavar, help=words)
    add("--format", choices=FORMATS, help="of the rows written (by the name, or as read)")
    add("--column", default="calibrated", metavar="NAME", help="the added column (calibrated)")


def _add_export(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("--to", required=True, type=str.lower, choices=("onnx", "sql"), help="what to write")
    add("-o", "--output", type=Path, metavar="OUT", help="the file to write (SQL is printed)")
    add = command.add_argument_group("with --to sql").add_argument
    add("--dialect", type=str.lower, choices=DIALECTS, help="the database (ansi)")
    add("--column", metavar="NAME", help="the scores' column (that of the fit)")
    add("--by", action="append", metavar="COL", help="each column of segments, in the fit's order")
    add("--tolerance", type=_number, metavar="T", help="shorten curves, erring by at most T")
    add("--relative", action="store_true", default=None, help="take T as a share of the result")
    add = command.add_argument_group("with --to onnx").add_argument
    add("--dtype", choices=("float32", "float64"), help="of the input and the output (float32)")
    add("--precision", choices=("float32", "float64"), help="the widest type within (float64)")
    add("--opset", type=_whole_number(13), metavar="N", help="the ONNX operator set (18)")
    add("--logits", action="store_true", default=None, help="give logits, not probabilities")


@cache
def _parser() -> _Parser:
    parser = _Parser(prog="calibre-xp", description="Calibrate a file of predictions.")
    parser.add_argument("--version", action="version", version=f"calibre-xp {__version__}")
    optional = "file model label predicted weight group time by numeric categorical out_of_fold"
    optional += " duration event grades html"
    parser.set_defaults(**dict.fromkeys(optional.split()), multi_label=False)
    commands = parser.add_subparsers(dest="command", required=True)
    report, compare, fit, summarize, apply, export, threshold, models, bench, stability, *_ = (
        commands.add_parser(name, help=words, description=f"{words.capitalize()}.")
        for name, (_, words) in COMMANDS.items()
    )

    # The flags that several commands share.
    for command in (apply, export):
        command.add_argument("model", type=Path, help="a file that fit wrote")
    for command in (report, compare, fit, summarize, threshold, apply, models, bench):
        n_files = {apply: None, models: None, bench: "?"}.get(command, "+")
        _add_scores(command, n_files, "model" if command is models else "class")
        if command is not apply:
            _add_labels(command)
    _add_segments(report, "add a table of the segments")
    _add_segments(compare, "also try a correction for each segment")
    _add_segments(fit, "correct one shared fit for each segment")
    _add_segments(summarize, "keep the segments")
    for command in (compare, fit):
        _add_fitting(command)
    for command in (report, compare, fit, models):
        words = "for folds and resamples (0)"
        command.add_argument("--seed", type=_whole_number(0), default=0, help=words)
    for command in (report, fit):
        add = command.add_argument
        words = "write a report as one page" + ", before and after calibration" * (command is fit)
        add("--html", type=Path, metavar="FILE", help=words)
        words = "add a table of the grades into which these probabilities cut the forecasts"
        add("--grades", type=_grades, metavar="EDGE,...", help=words)
    for command in (report, fit, apply):
        words = "each score column is for a label of its own, and a row may have any number"
        command.add_argument("--multi-label", action="store_true", help=words)
    for command in (report, compare, threshold, models, bench, stability):
        command.add_argument("--json", action="store_true", help="print JSON")
    for command in (report, fit, summarize, apply, export, bench, stability):
        command.add_argument("--force", action="store_true", help="replace a file that exists")

    add = report.add_argument
    words = "exit with 1 if the debiased error is above E, with 99%% confidence"
    add("--max-error", type=_error, metavar="E", help=words)
    words = "exit with 1 if observed over expected is beyond R or 1/R, with 99%% confidence"
    add("--max-ratio", type=_ratio, metavar="R", help=words)
    add("--interval", action="store_true", help="add a Brier interval; --group implies it")
    add("--plot", type=Path, metavar="IMAGE", help="draw the reliability diagram")

    add = fit.add_argument
    words = (
        "auto, the default, takes the winner of compare; with --by or --multi-label, this is the "
        "shared fit, and auto is a spline"
    )
    add("--method", default="auto", type=_snake_case, choices=("auto", *METHODS), help=words)
    add("--out-of-fold", type=Path, metavar="OUT", help="also write the rows' held-out values")
    add("--y-min", type=_probability, metavar="P", help="a floor on the calibrated probabilities")
    add("--y-max", type=_probability, metavar="P", help="a cap on them")
    _add_output(fit, "MODEL")

    words = "the file to write (standard output)"
    summarize.add_argument("-o", "--output", default=Path("-"), type=Path, help=words)

    words = "a column of segments (those of the fit); may repeat"
    apply.add_argument("--by", action="append", metavar="COL", help=words)
    _add_output(apply, "OUT")
    _add_export(export)

    add = threshold.add_mutually_exclusive_group(required=True).add_argument
    add("--precision", type=_share, metavar="P", help="the least precision of the accepted rows")
    add("--recall", type=_share, metavar="R", help="the least share of the events that is accepted")
    words = "the greatest share of the other rows that is accepted"
    add("--false-positive-rate", type=_share, metavar="F", help=words)
    add = threshold.add_argument
    words = "which scores are accepted (above); with below, the rows without the event are wanted"
    add("--accept", default="above", type=str.lower, choices=("above", "below"), help=words)
    add("--confidence", type=_share, default=0.9, metavar="C", help="that the target is met (0.9)")

    add = bench.add_argument
    add("--rows", nargs="+", type=_sizes, metavar="N", help="such as 5000 1e6")
    add("--plot", type=Path, metavar="IMAGE", help="draw time against rows")

    _add_scores(stability, 2, "class, of which this command takes one")
    _add_weights(stability)
    _add_segments(stability, "also compare each segment")
    add = stability.add_argument
    words = "exit with 1 if the population stability index is above P, with 99%% confidence"
    add("--max-psi", type=_number, metavar="P", help=words)
    add("--plot", type=Path, metavar="IMAGE", help="draw the shares of the bins")
    stability.set_defaults(ties=None)
    return parser


def parse(argv: Sequence[str] | None) -> argparse.Namespace:
    """Return the arguments. Only summaries may be several ``files``; rows are in ``file``."""
    words = list(sys.argv[1:] if argv is None else argv)
    # In "report --score p --label y in.csv", argparse would take the file for a second label.
    for at, (flag, value, after) in enumerate(zip(words, words[1:], words[2:], strict=False)):
        takes_list = flag in ("--label", "--positive") and words[1].startswith("--")
        if takes_list and (after == "-" or os.path.exists(after) or glob.glob(after)):
            words[at : at + 2] = [f"{flag}={value}"]
            break
    arguments = _parser().parse_args(words)
    given = arguments.file or []
    arguments.files = given if isinstance(given, list) else [given]
    arguments.file = next(iter(arguments.files), None)
    arguments.is_censored = any(map(vars(arguments).get, ("duration", "event", "horizon", "cause")))
    return arguments


def named_columns(arguments: argparse.Namespace) -> list[tuple[str, str]]:
    """Return each column that a flag other than ``--score`` names, after that flag's role."""
    pairs = []
    for role in ("label", "predicted", "weight", "group", "time", "by", "duration", "event"):
        given = getattr(arguments, role) or []
        pairs += [(role, name) for name in (given if isinstance(given, list) else [given])]
    return pairs


def refuse_flags(arguments: argparse.Namespace, names: str, reason: str) -> None:
    """Refuse the first of some flags that was given. The ``names`` are parted by spaces."""
    for name in names.split():
        if getattr(arguments, name, None) is not None and getattr(arguments, name) is not False:
            raise ValueError(f"--{name.replace('_', '-')} does not go with {reason}.")
