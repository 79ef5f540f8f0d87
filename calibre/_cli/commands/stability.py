"""The command ``stability``, which compares the scores of two files."""

import math
from argparse import Namespace
from typing import Any

import calibre

from ..._utils.tables import label_text
from ..gates import gate
from ..messages import with_flags
from ..output import check_outputs, print_result, regular_file, write_figure
from ..read.dataset import Dataset, read_dataset
from ..read.files import find_parts, open_file
from .summaries import FLAGS_OF_SUMMARIZE, read_data


def _read_sides(arguments: Namespace) -> list[Dataset]:
    """Read the old scores and the new. Flags are for rows; a summary names their score column."""
    # A pipe can be read only once, so it is copied.
    paths = [path if find_parts(path) else regular_file(path) for path in arguments.files]
    sides = [Namespace(**vars(arguments) | {"file": path, "files": [path]}) for path in paths]
    are_summaries = [open_file(next(iter(find_parts(path)), path)).is_saved for path in paths]
    if not any(are_summaries) or all(are_summaries):
        return list(map(read_data if all(are_summaries) else read_dataset, sides))
    order = 1 if are_summaries[0] else -1
    saved, rows = sides[::order]
    summary = read_data(Namespace(**vars(saved) | dict.fromkeys(FLAGS_OF_SUMMARIZE.split())))
    rows.score = rows.score or summary.score_names
    return [summary, read_dataset(rows)][::order]


def _gate(result: Any, limit: float) -> tuple[str, bool]:
    if math.isnan(result.least_psi):
        raise ValueError(
            "--max-psi needs at least 10 groups on each side, with none far larger than the rest; "
            "found too few effective groups. Give unrelated rows one each."
        )
    worst = max([result, *result.segments], key=lambda part: part.least_psi)  # never a NaN
    place = "" if worst is result else f" of segment {label_text(worst.segment)}"
    return gate(f"the PSI{place} is", worst.least_psi, limit), worst.least_psi <= limit


def stability(arguments: Namespace) -> int:
    check_outputs(arguments, arguments.plot)
    old, new = _read_sides(arguments)
    result = calibre.score_stability(
        old.on_device(),
        new.on_device(),
        old_segments=old.segments,
        new_segments=new.segments,
        old_weight=old.weights,
        new_weight=new.weights,
        old_groups=old.groups,
        new_groups=new.groups,
        input=arguments.input,
    )
    texts, fields = [with_flags(str(result))], result.to_dict()
    if (limit := arguments.max_psi) is not None:
        text, passed = _gate(result, limit)
        texts.append(text)
        fields |= {"max_psi": limit, "passed": passed}
    if arguments.plot:
        import matplotlib

        matplotlib.use("agg")
        write_figure(result.plot().figure, arguments.plot)
    print_result(arguments, texts, fields, arguments.plot)
    return 0 if fields.get("passed", True) else 1
