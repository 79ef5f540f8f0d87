"""The command ``export``."""

import json
from argparse import Namespace
from pathlib import Path
from typing import Any

import calibre

from ..arguments import refuse_flags
from ..messages import KIND_IN_WORDS, listed, note
from ..output import check_outputs, descriptor, print_written, writing
from ..saved import Inputs, load_model, segment_columns

_ABOUT_SEGMENTS = "segment_names", "segments", "bin_edges"


def _given(arguments: Namespace, *names: str) -> dict[str, Any]:
    return {name: value for name in names if (value := getattr(arguments, name)) is not None}


def _sql(arguments: Namespace, model: Any, inputs: Inputs) -> bytes:
    refuse_flags(arguments, "dtype precision opset logits", "--to sql")
    if model.n_features_in_ > 1:
        raise ValueError(f"SQL takes one score column, and {arguments.model} more. Pass --to onnx.")
    column = arguments.column or getattr(model, "feature_names_in_", [None])[0]
    if column is None:
        raise ValueError(f"{arguments.model} does not name its score column. Pass --column NAME.")
    by = segment_columns(arguments, model)
    for at, name in enumerate(by):
        if name in model.segment_names_ and name != model.segment_names_[at]:
            raise ValueError(f"--by must follow the order of the fit, {model.segment_names_}.")
        form = f"the fit did, like {listed(model.segments_[at], 3)}"
        note(f"The database must hold {name!r} as {'numbers' if model.bin_edges_[at] else form}.")
    note(f"The expression reads {listed([column, *by])}.")
    options = _given(arguments, "dialect", "tolerance", "relative")
    options |= {"segments": arguments.by, "percent": inputs.scale == "percent"}
    return f"{calibre.to_sql(model, column, **options)}\n".encode()


def _onnx(arguments: Namespace, model: Any, inputs: Inputs) -> bytes:
    refuse_flags(arguments, "dialect column by tolerance relative", "--to onnx")
    if arguments.output is None:
        raise ValueError("--to onnx writes a binary file. Name it with -o, as in -o model.onnx.")
    options = _given(arguments, "dtype", "precision", "opset")
    options["output"] = "logit" if arguments.logits else "probability"
    graph = calibre.to_onnx(model, percent=inputs.scale == "percent", **options)
    about = {name: getattr(model, f"{name}_", []) for name in _ABOUT_SEGMENTS}
    about["columns"] = list(getattr(model, "feature_names_in_", ()))
    about |= {"classes": inputs.classes, "scale": inputs.scale, "horizon": inputs.horizon}
    for key, value in about.items():
        if value and any(value):
            graph.metadata_props.add(key=key, value=json.dumps(value))
    note("The file's metadata lists any columns of the input 'scores', and any 'segments'.")
    return bytes(graph.SerializeToString())


def export(arguments: Namespace) -> None:
    path = arguments.output or Path("-")
    check_outputs(arguments, path)
    model, inputs = load_model(arguments.model)
    content = (_sql if arguments.to == "sql" else _onnx)(arguments, model, inputs)
    words = KIND_IN_WORDS.get(inputs.kind or "", "scores")
    if model.training_range_:
        words += ", which in the fit ran from {:.4g} to {:.4g}".format(*model.training_range_)
    divides = ". It takes them in percent, and divides them by 100" * (inputs.scale == "percent")
    note(f"The export takes {words}{divides}.")
    with writing(path) as file:
        file.write(content)
    if descriptor(path) != 1:
        print_written(f"Exported {arguments.model}", path)
