"""Where output goes: temporary files, files that are replaced whole, streams and printing."""

import errno
import json
import math
import os
import re
import sys
import tempfile
from argparse import Namespace
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from pathlib import Path
from typing import Any, BinaryIO, TextIO

from .._utils.files import replacing
from .arguments import FORMATS, named_columns

cleanup = ExitStack()


def blocks_of(file: Any) -> Iterator[bytes]:
    return iter(lambda: file.read(1 << 22), b"")


def temporary_file(blocks: Iterable[Any]) -> Path:
    """Write blocks of bytes to a new temporary file."""
    path = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="calibre-xp-")), "data")
    try:
        with open(path, "wb") as file:
            file.writelines(blocks)
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise OSError("The temporary folder is full. Set TMPDIR to a larger one.") from None
        raise
    return path


def regular_file(path: Path) -> Path:
    """Return a file that can be read many times: the path itself, or a copy of a pipe."""
    is_stdin = str(path) == "-"
    if is_stdin and (sys.stdin is None or sys.stdin.isatty()):
        raise ValueError("- stands for standard input, but nothing is piped into it.")
    if path.is_file() and not is_stdin:
        return path
    with nullcontext(sys.stdin.buffer) if is_stdin else open(path, "rb") as pipe:
        return temporary_file(blocks_of(pipe))


_FORMAT_OF_SUFFIX = {f".{name}": name for name in FORMATS} | {
    ".tab": "tsv",
    ".pq": "parquet",
    ".arrow": "feather",
    ".ipc": "feather",
    ".ndjson": "jsonl",
    ".txt": "text",
    ".dat": "text",
}
_NOT_WRITTEN = """.xlsx .xlsm .xlsb .xls .ods .json .npz .zip .zst .lz4 .7z .rar .tar .tgz .h5 .hdf5
    .pkl .pickle .joblib .pt .pth .safetensors .orc .avro .db .sqlite .duckdb .rds .rdata .rda .mat
    .dta .sav .sas7bdat .xml .html .pdf .yaml .yml"""


def descriptor(path: Path) -> int | None:
    """Return the number of the open file that a name such as ``-`` or ``/dev/fd/3`` stands for."""
    name = "-" if str(path) == "-" else os.path.abspath(path)
    numbered = re.fullmatch(r"/(?:dev|proc/self)/fd/([0-9]+)", name)
    return int(numbered[1]) if numbered else {"-": 1, "/dev/stdout": 1, "/dev/stderr": 2}.get(name)


def is_stream(path: Path) -> bool:
    """Say whether a path is written to directly, rather than replaced."""
    return descriptor(path) is not None or path.is_fifo() or path.is_char_device()


@contextmanager
def writing(path: Path) -> Iterator[BinaryIO]:
    """Yield a stream, or a file that takes the path's place only once it is complete."""
    number = descriptor(path)
    if number in (1, 2):
        stream = sys.stdout if number == 1 else sys.stderr
        stream.flush()
        yield stream.buffer
        stream.buffer.flush()
    elif is_stream(path):
        with open(path if number is None else os.dup(number), "wb") as file:
            yield file
    else:
        with replacing(path) as draft:
            yield draft


def write_figure(figure: Any, path: Path, dpi: int | str = 150) -> None:
    """Save a Matplotlib figure in the format that the path's suffix names."""
    with writing(path) as file:
        figure.savefig(file, format=path.suffix[1:] or "png", dpi=dpi)


def output_format(path: Path, given: str | None) -> str | None:
    """Return the format that ``--format`` or the file's name asks for, if either does."""
    suffix = Path(re.sub(r"\.(gz|bz2|xz)$", "", path.name.lower())).suffix
    if given is None and suffix in _NOT_WRITTEN.split():
        raise ValueError(
            f"Cannot write {suffix} files; name the output .csv, .tsv, .parquet, .feather, .jsonl "
            "or .npy. Text may end in .gz, .bz2 or .xz."
        )
    return given or _FORMAT_OF_SUFFIX.get(suffix)


def check_outputs(arguments: Namespace, *results: Path | None) -> None:
    """Refuse, before any work, to write where something would be lost.

    The ``results`` may replace no input. The rows of ``--out-of-fold`` may replace their own file.
    """
    inputs = [arguments.model] if arguments.model else list(arguments.files)
    for _, name in named_columns(arguments):
        inputs += [path for path in map(Path, (name, name.rpartition(":")[0])) if path.suffix]
    outputs = [path for path in (*results, arguments.out_of_fold) if path]
    if len({descriptor(path) or path.resolve() for path in outputs}) < len(outputs):
        raise ValueError(f"{outputs[0]} is named for two outputs.")
    for path in (path for path in outputs if not is_stream(path)):
        if not path.parent.is_dir():
            raise ValueError(f"Cannot write {path}: there is no folder {path.parent}.")
        if path.exists() and not arguments.force:
            raise ValueError(f"{path} exists. Pass --force to replace it.")
        if path in results and path.resolve() in map(Path.resolve, inputs):
            raise ValueError(f"{path} is an input, and cannot be replaced by this output.")
        if arguments.file and arguments.file.resolve() in path.resolve().parents:
            raise ValueError(f"{path} would become a part of {arguments.file}. Write it elsewhere.")


def results_stream(*outputs: Path | None) -> TextIO:
    """Return standard output, unless a file is being written there."""
    return sys.stderr if any(path and descriptor(path) == 1 for path in outputs) else sys.stdout


def print_written(what: str, path: Path, *others: Path | None) -> None:
    """Say what was written to ``path``. The ``others`` are the command's other outputs."""
    place = "standard output" if str(path) == "-" else path
    print(f"{what} to {place}.", file=results_stream(path, *others))


def with_nulls(value: Any) -> Any:
    """Put ``None`` for each NaN and infinity, which JSON cannot hold."""
    if isinstance(value, dict):
        return {key: with_nulls(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(with_nulls, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value


def print_result(
    arguments: Namespace, texts: Sequence[Any], fields: dict[str, Any], *outputs: Path | None
) -> None:
    """Print the texts as paragraphs; or with ``--json``, the fields as one object."""
    shown = [json.dumps(with_nulls(fields), indent=2)] if arguments.json else texts
    print(*shown, sep="\n\n", file=results_stream(*outputs))
