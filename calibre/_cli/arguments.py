"""The commands and their flags."""

import argparse
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NoReturn

from .. import __version__
from ..calibrators._registry import BY_METHOD

METHODS = ("auto", *BY_METHOD)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"error: {message}. See {self.prog} --help.\n")


def _whole_number(least: int) -> Callable[[str], int]:
    def read(text: str) -> int:
        if not (text.isascii() and text.isdecimal() and least <= int(text) < 2**32):
            raise argparse.ArgumentTypeError(
                f"expected a whole number from {least}, found {text!r}"
            )
        return int(text)

    return read


def _add_scores(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("file", type=Path, help="CSV or TSV, which may be gzipped, or Parquet")
    add(
        "--score",
        required=True,
        nargs="+",
        action="extend",
        metavar="COL",
        help="the scores; several columns are one a class",
    )
    add("--percent", action="store_true", help="scores run from 0 to 100, without a %% sign")
    add("--decimal", choices=("point", "comma"), help="the decimal mark, if the file leaves doubt")
    add("--drop-missing", action="store_true", help="leave out rows with an empty or bad cell")
    add("--device", default="auto", metavar="auto|cpu|cuda", help="where to compute (auto)")


def _add_labels(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("--label", required=True, metavar="COL", help="what happened")
    add("--positive", metavar="LABEL", help="the label whose chance the score gives")
    add("--classes", nargs="+", metavar="LABEL", help="the label of each score column, in order")
    add("--weight", metavar="COL", help="row weights")
    add("--group", metavar="COL", help="rows with the same value are related")
    add("--seed", type=_whole_number(0), default=0, help="for folds and resamples (0)")


def _add_folds(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("--cv", type=_whole_number(2), default=5, help="the number of folds (5)")
    add("--time", metavar="COL", help="dates or numbers: train on earlier rows only")
    add("--date-order", choices=("dmy", "mdy", "ymd"), help="for dates such as 01/02/2024")


def _add_writing(command: argparse.ArgumentParser, output: str | None) -> None:
    add = command.add_argument
    if output:
        add("-o", "--output", required=True, type=Path, metavar=output, help="the file to write")
        add("--column", default="calibrated", metavar="NAME", help="the added column (calibrated)")
    add("--force", action="store_true", help="replace a file that exists")


def parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = _Parser(prog="calibre-xp", description="Calibrate a file of predictions.")
    parser.add_argument("--version", action="version", version=f"calibre-xp {__version__}")
    parser.set_defaults(time=None)
    commands = parser.add_subparsers(dest="command", required=True)
    report, compare, fit, apply, *_ = (
        commands.add_parser(name, help=words, description=f"{words.capitalize()}.")
        for name, words in {
            "report": "say how well calibrated the scores are",
            "compare": "say which calibrator does best out of fold, if any",
            "fit": "fit a calibrator and save it",
            "apply": "add calibrated values to a file",
            "demo": "calibrate a real, overconfident model",
            "info": "print versions and devices",
        }.items()
    )
    apply.add_argument("model", type=Path, help="a file that fit wrote")
    for command in (report, compare, fit, apply):
        _add_scores(command)
    for command in (report, compare, fit):
        _add_labels(command)
    for command in (compare, fit):
        _add_folds(command)
    for command in (report, compare):
        command.add_argument("--json", action="store_true", help="print JSON")
    report.add_argument(
        "--interval", action="store_true", help="add a Brier interval; --group implies it"
    )
    report.add_argument("--plot", type=Path, metavar="IMAGE", help="draw the reliability diagram")
    fit.add_argument(
        "--method",
        default="auto",
        type=lambda name: name.lower().replace("-", "_"),
        choices=METHODS,
        help="auto, the default, takes the winner of compare",
    )
    fit.add_argument(
        "--out-of-fold", type=Path, metavar="OUT", help="also write honest values for these rows"
    )
    for command, output in ((report, None), (fit, "MODEL"), (apply, "OUT")):
        _add_writing(command, output)
    return parser.parse_args(argv)
