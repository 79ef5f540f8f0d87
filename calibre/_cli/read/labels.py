"""Turn labels as people write them into the class numbers that the library takes."""

from argparse import Namespace
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from ..._utils.names import exact_number, order_by_name, own_words, plain, whole_number
from ..arguments import refuse_flags
from ..messages import listed, warn
from .scan import Chunk, Scan, Spellings
from .scores import Reader, has_score

UNREADABLE = -1
TIE = -2
"""These two codes stand beside the class numbers."""
_HALF = "0.5"
_MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "<na>", "?"}
_RARE = 0.02
"""Up to this share of the rows, labels that fit no class may be typing errors."""
_YES = {"true", "t", "yes", "y", "wahr", "ja", "vrai", "oui", "verdadero", "si", "sí", "100%"}
_NO = {"false", "f", "no", "n", "falsch", "nein", "faux", "non", "falso", "0%"}
_NAME_THE_SIDES = (
    "Name each spelling with --positive and --negative; or pass --one-vs-rest, if all but "
    "--positive are negative; or --predicted COL, if the score is a prediction's confidence."
)
_NAME_THE_CLASSES = "Pass --classes with the label of each score column, in order."


class Outcomes(NamedTuple):
    codes: Callable[[Chunk], np.ndarray]
    """Returns the class number or the code of each row."""
    classes: list[str]
    """What 0 and 1 stand for, or the label of each score column."""
    note: str


def binary_key(label: str) -> str:
    """Return ``"1"`` for any spelling of yes, ``"0"`` for no and ``"0.5"`` for a tie."""
    text = plain(label)
    if text in ("1/2", "½", "50%") or exact_number(text) == 0.5:
        return _HALF
    return "1" if text in _YES else "0" if text in _NO else text


class _Tally:
    """A column's labels, counted. Spellings that have the same key are one label."""

    def __init__(self, column: Spellings, key: Callable[[str], str], may_drop: bool) -> None:
        self.column = column
        self._may_drop = may_drop
        self._keys = {text: key(text) for text in column.texts}
        self._first_text = {key: text for text, key in reversed(self._keys.items())}
        self.counts: Counter[str] = Counter()
        for text, count in column.counts.items():
            self.counts[self._keys[text]] += count

    def labels(self, named: Collection[str] = ()) -> list[str]:
        """Return the keys, commonest first. One such as ``na`` is a label only if ``named``."""
        return [key for key, _ in self.counts.most_common() if key in named or key not in _MISSING]

    def total(self, keys: Iterable[str]) -> int:
        return sum(self.counts[key] for key in keys)

    def spelt(self, key: str) -> str:
        return self._first_text.get(key, key)

    def counted(self, keys: Collection[str] | None = None) -> str:
        """Describe some labels, or all, as in ``'won' (30), 'lost' (20)``."""
        keys = self.labels() if keys is None else sorted(keys, key=lambda key: -self.counts[key])
        shown = [f"{self.spelt(key)[:60]!r} ({self.counts[key]:,})" for key in keys[:10]]
        more = f" and {len(keys) - 10:,} more" if len(keys) > 10 else ""
        return ", ".join(shown) + more or "nothing"

    def first(self, keys: Collection[str]) -> str:
        """Say where one of some labels first occurs, and how it is spelt there."""
        text = next(text for text, key in self._keys.items() if key in keys)
        return f"{self.column.locate(text)}, column {self.column.name!r}: {text[:60]!r}"

    def coded(self, codes: dict[str, int], expected: str | None) -> Callable[[Chunk], np.ndarray]:
        """Return what gives a chunk's codes. Refuse a label with none, if one is ``expected``."""
        dtype = np.min_scalar_type(TIE - max(codes.values(), default=0))
        by_text = np.array([codes.get(key, UNREADABLE) for key in self._keys.values()], dtype)
        if expected and not self._may_drop:
            self.column.check(by_text == UNREADABLE, expected)
        return lambda chunk: by_text.take(chunk[self.column.key])

    def check_strays(self, strays: list[str], may_be_typos: bool, advice: str) -> None:
        """Stop at labels that fit no class, since dropping them could remove a whole outcome."""
        if may_be_typos and self._may_drop:
            return warn(f"Rows were dropped for their label: {self.counted(strays)}.")
        if may_be_typos:
            advice += " If such labels are mistakes, --drop-missing leaves them out."
        raise ValueError(
            f"{self.first(strays)} is not one of the labels. The column holds {self.counted()}. "
            f"{advice}"
        )


def _keys_named(tally: _Tally, flag: str, given: Sequence[str] | None) -> list[str]:
    """Return the keys that a flag names. ``a,b`` is two labels, unless one is so spelt."""
    parts = []
    for label in given or ():
        parts += [label] if binary_key(label) in tally.counts else label.split(",")
    if absent := [part for part in parts if binary_key(part) not in tally.counts]:
        problem = f"{flag} {' '.join(absent)} is not in column {tally.column.name!r}"
        if absent == parts:
            raise ValueError(f"{problem}, which holds {tally.counted()}.")
        warn(f"{problem}.")
    return list(dict.fromkeys(map(binary_key, parts)))


def _sides(tally: _Tally, arguments: Namespace) -> tuple[list[str], list[str]]:
    """Return the keys of the negative class, and of the positive one."""
    negative = _keys_named(tally, "--negative", arguments.negative)
    positive = _keys_named(tally, "--positive", arguments.positive)
    if both := set(negative) & set(positive):
        raise ValueError(f"{listed(sorted(both))} cannot be both --positive and --negative.")
    others = [key for key in tally.labels() if key not in (*positive, _HALF)]
    if positive:
        return (others if arguments.one_vs_rest else negative or others[:1]), positive
    is_binary = set(others) <= {"0", "1"} or set(others) >= {"0", "1"}
    if negative or arguments.one_vs_rest or not is_binary:
        raise ValueError(
            f"Column {tally.column.name!r} holds {tally.counted()}, and which is positive is not "
            "clear. Pass --positive LABEL, for the one whose chance the score gives."
            + (f" {_NAME_THE_SIDES}" if len(others) > 2 else "")
        )
    return ["0"], ["1"]


def _two_classes(column: Spellings, arguments: Namespace) -> Outcomes:
    tally = _Tally(column, binary_key, arguments.drop_missing)
    negative, positive = _sides(tally, arguments)
    codes = {_HALF: TIE} | dict.fromkeys(negative, 0) | dict.fromkeys(positive, 1)
    if strays := [key for key in tally.labels() if key not in codes]:
        share = tally.total(strays) / tally.total(strays + negative + positive)
        # Beside 0 and 1, a word such as "pending" is no third class, but 2, 3 and 4 would be.
        are_words = all(exact_number(key) is None for key in strays) or tally.total(strays) == 1
        most = 0.5 if are_words and {*negative, *positive} == {"0", "1"} else _RARE
        tally.check_strays(strays, bool(arguments.negative) or share <= most, _NAME_THE_SIDES)
    if (
        codes[_HALF] == TIE
        and tally.counts[_HALF]
        and not (arguments.ties or arguments.drop_missing)
    ):
        raise ValueError(
            f"{tally.first([_HALF])} looks like a tie, as in {tally.counts[_HALF]:,} row(s). Pass "
            "--ties half to count each as half a win and half a loss, or --ties drop."
        )
    return Outcomes(
        tally.coded(codes, "one of the labels"),
        [" or ".join(map(tally.spelt, side[:10])) for side in (negative, positive)],
        f"Labels: {column.name!r}. The score is the chance of {tally.counted(positive)}, against "
        f"{tally.counted(negative)}.",
    )


def _correct_predictions(scan: Scan, may_drop: bool) -> Outcomes:
    """Return 1 where the predicted label is the true one."""
    truth, predicted = columns = scan.spellings("label")[0], scan.spellings("predicted")[0]
    words = {text for text in predicted.texts if whole_number(text) is None}
    is_binary = len(set(map(binary_key, truth.texts | predicted.texts)) - _MISSING) <= 2
    key: Callable[[str], str] = binary_key if is_binary else plain
    if len(set(map(str.casefold, words))) < len(words):
        key = str  # a program wrote both "a" and "A", so they are two classes
    keys = [{k for k in map(key, c.texts) if k.casefold() not in _MISSING} for c in columns]
    if not keys[0] & keys[1]:
        raise ValueError(
            f"No label in {truth.name!r} ({listed([*truth.texts])}) occurs in {predicted.name!r} "
            f"({listed([*predicted.texts])}). --label and --predicted must use the same names."
        )
    codes = {label: at for at, label in enumerate(keys[0] | keys[1])}
    coders = [_Tally(c, key, may_drop).coded(codes, "one of the labels") for c in columns]

    def is_right(chunk: Chunk) -> np.ndarray:
        true, guessed = (coder(chunk) for coder in coders)
        return np.where((true < 0) | (guessed < 0), UNREADABLE, true == guessed).astype(np.int8)

    counts = [np.bincount(is_right(chunk) + 1, minlength=3) for chunk in scan]
    _, n_wrong, n_right = np.sum(counts, axis=0)
    return Outcomes(
        is_right,
        ["wrong", "right"],
        f"Labels: the score is the chance that {predicted.name!r} equals {truth.name!r}, as it "
        f"does in {n_right:,} of {n_wrong + n_right:,} rows.",
    )


def _paired(names: Sequence[str], classes: Sequence[str]) -> str:
    if list(names) == list(classes):
        return f"each with the score column of that name: {listed(names)}"
    pairs = [f"{label!r} with {name!r}" for name, label in zip(names[:10], classes, strict=False)]
    return ", ".join(pairs) + (f" and {len(names) - 10} more" if len(names) > 10 else "")


def _are_positions(codes: np.ndarray, scores: np.ndarray) -> bool:
    """Say whether each class's rows raise its own column most, and by over a standard error."""
    usable = (codes >= 0) & has_score(scores)
    scores = scores[usable]
    codes = codes[usable]
    if codes.size == 0 or codes.min() != 0 or codes.max() != scores.shape[1] - 1:
        return False
    mean = scores.mean(axis=0)
    spread = scores.std(axis=0)
    for code in np.unique(codes):
        rows = scores[codes == code]
        lift = (rows.mean(axis=0) - mean) * np.sqrt(len(rows)) / np.where(spread > 0, spread, 1)
        if lift.argmax() != code or lift[code] <= 1:
            return False
    return True


def _many_classes(scan: Scan, names: Sequence[str], arguments: Namespace) -> Outcomes:
    """Return the position of the score column that each row's label stands for."""
    key = binary_key if len(names) == 2 else plain
    (column,) = scan.spellings("label")
    tally = _Tally(column, key, arguments.drop_missing)
    if spelt := arguments.classes:
        spelt = spelt[0].split(",") if len(spelt) == 1 else spelt
        classes = list(map(key, spelt))
        if not len(spelt) == len(set(classes)) == len(names):
            raise ValueError(f"--classes must name {len(names)} different labels, one a column.")
    else:
        # A column's label is its name, the words that are its own, or its position: whichever
        # covers most rows. Positions are a guess, which the scores must bear out.
        positions = list(map(str, range(len(names))))
        readings = list(map(key, names)), list(map(key, own_words(names))), positions
        labels = set(tally.labels(readings[0]))
        distinct = (reading for reading in readings if len(set(reading)) == len(names))
        classes = max(distinct, key=lambda reading: tally.total(labels.intersection(reading)))
        # A label without a column, beside a column without a label, shows a wrong reading.
        is_clear = bool(labels) and (labels <= set(classes) or labels >= set(classes))
        if is_clear and classes is positions:
            scores = scan.last["score"]
            codes = tally.coded({label: at for at, label in enumerate(classes)}, None)(scan.last)
            are_logs = arguments.input == "log_probability"
            is_clear = _are_positions(codes, np.exp(scores) if are_logs else scores)
        if not is_clear:
            raise ValueError(
                f"Column {column.name!r} holds {tally.counted()}, and which goes with which score "
                f"column ({listed(names)}) is not clear. {_NAME_THE_CLASSES}"
            )
        spelt = list(map(tally.spelt, classes))

    known = {*classes, _HALF} if arguments.ties and len(names) == 2 else set(classes)
    if strays := [label for label in tally.labels() if label not in known]:
        share = tally.total(strays) / tally.total(tally.labels(classes))
        may_be_typos = tally.total(strays) == 1 or share <= (0.5 if arguments.classes else _RARE)
        has_ties = len(names) == 2 and _HALF in strays
        advice = "For outcomes coded 0.5, pass --ties drop." if has_ties else _NAME_THE_CLASSES
        tally.check_strays(strays, may_be_typos, advice)
    if unused := [spelt[at] for at, label in enumerate(classes) if label not in tally.counts]:
        warn(f"No row of {column.name!r} has the label {listed(unused)}.")
    numbers = {_HALF: TIE} | {label: at for at, label in enumerate(classes)}
    note = f"Labels: {column.name!r}, pairing {_paired(names, spelt)}."
    return Outcomes(tally.coded(numbers, "one of the labels"), spelt, note)


def _listed_or_other(column: Spellings, names: Sequence[str], may_drop: bool) -> Outcomes:
    """Return the position of each label among the keys, or one past them if no row lists it."""
    tally = _Tally(column, str, may_drop)
    codes = dict.fromkeys(tally.labels(), len(names)) | {name: at for at, name in enumerate(names)}
    note = f"Labels: {column.name!r}. One that its row does not list has the mass that is left."
    return Outcomes(tally.coded(codes, "a label"), list(names), note)


def _outcome_columns(scan: Scan, names: Sequence[str], arguments: Namespace) -> Outcomes:
    """Return the class whose column holds a row's 1; with ``--multi-label``, the 0/1 matrix."""
    columns = scan.spellings("label")
    titles = [column.name for column in columns]
    if len(columns) != len(names):
        raise ValueError(
            f"--label must name one column, or one for each of the {len(names)} score column(s), "
            f"found {listed(titles)}."
        )
    order = order_by_name(names, titles) or range(len(names))
    titles = [titles[at] for at in order]
    numbers = {"0": 0, "1": 1} | ({} if arguments.multi_label else {_HALF: TIE})
    tallies = (_Tally(columns[at], binary_key, arguments.drop_missing) for at in order)
    flags = np.column_stack([tally.coded(numbers, "0 or 1")(scan.last) for tally in tallies])
    pairing = _paired(names, titles)
    if arguments.multi_label:
        return Outcomes(lambda _: flags, titles, f"Labels: any number a row, pairing {pairing}.")

    wins = (flags == 1).sum(axis=1)
    halves = (flags == TIE).sum(axis=1)
    codes = (flags == 1).argmax(axis=1)
    codes[(wins == 0) & (halves == 2)] = TIE
    codes[(flags == UNREADABLE).any(axis=1)] = UNREADABLE
    if (wrong := (codes >= 0) & ((wins != 1) | (halves != 0))).any():
        raise ValueError(
            f"{scan.locate(wrong.argmax())}: each row must have a 1 in just one of {listed(titles)}"
            f", but this has {wins[wrong][0]}. Give --score and --label a column for every class; "
            "or, if a row may have any number of labels, pass --multi-label to report or fit."
        )
    if (codes == TIE).any() and not (arguments.ties or arguments.drop_missing):
        raise ValueError(
            f"{scan.locate((codes == TIE).argmax())}: the outcome is a tie. Pass --ties drop, or "
            "one score and its outcome with --ties half."
        )
    return Outcomes(lambda _: codes, titles, f"Labels: one column a class, pairing {pairing}.")


def _events(column: Spellings, may_drop: bool) -> Outcomes:
    """Return 0 for a censored row, and otherwise the number of its event."""
    tally = _Tally(column, binary_key, may_drop)
    codes = {key: int(key) for key in tally.labels() if key.isdecimal() and len(key) < 10}
    if strays := [key for key in tally.labels() if key not in codes]:
        may_be_typos = tally.total(strays) <= max(1, _RARE * tally.total(codes))
        tally.check_strays(strays, may_be_typos, "Write 0 for censored, and number the events.")
    words = f"Events: {column.name!r} holds {tally.counted(codes)}."
    return Outcomes(tally.coded(codes, "an event"), ["no event", "event"], words)


def _check_flags(arguments: Namespace, n_scores: int, n_labels: int) -> None:
    if arguments.multi_label and not n_scores == n_labels > 1:
        raise ValueError(
            "--multi-label needs several --score columns and a 0/1 --label column for each, found "
            f"{n_scores} and {n_labels}."
        )
    sides = "positive negative one_vs_rest"
    if arguments.multi_label:
        refuse_flags(arguments, "by ties", "--multi-label. Pass one label's columns alone")
    if arguments.predicted:
        refuse_flags(arguments, f"{sides} ties", "--predicted, under which a row is right or wrong")
    if n_labels > 1:
        refuse_flags(arguments, f"{sides} predicted classes", "several --label columns")
    if n_scores == 1:
        return refuse_flags(arguments, "classes", "one score column. Pass --positive LABEL")
    refuse_flags(arguments, f"{sides} predicted", "several score columns. Pass --classes")
    if arguments.ties == "half":
        raise ValueError("--ties half needs one score column. Pass that alone, or --ties drop.")


def read_outcomes(scan: Scan, names: Sequence[str], reader: Reader) -> Outcomes:
    """Read the labels of the score columns with these ``names``, in the layout of the flags."""
    arguments = reader.arguments
    if arguments.event:
        return _events(scan.spellings("event")[0], arguments.drop_missing)
    labels = scan.spellings("label")
    if not labels:  # for a command that needs none
        words = f"Those are of {reader.table.title}, which needs no labels."
        return Outcomes(lambda chunk: np.zeros(len(chunk["score"]), np.int8), [], words)
    _check_flags(arguments, len(names), len(labels))
    if len(labels) > 1:
        return _outcome_columns(scan, names, arguments)
    if arguments.predicted:
        return _correct_predictions(scan, arguments.drop_missing)
    if len(names) == 1:
        return _two_classes(labels[0], arguments)
    if reader.lists_top_few:
        return _listed_or_other(labels[0], names, arguments.drop_missing)
    return _many_classes(scan, names, arguments)
