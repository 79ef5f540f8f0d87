"""PyPI's calibre, which shares our import name and so needs an environment of its own."""

import functools
import os
import shutil
import subprocess
import sys
from pathlib import Path

REQUIREMENT = "calibre==0.14.0"
_FOLDER = Path(__file__).parents[2] / ".venv-peer"


class Unavailable(Exception):
    """Something that a benchmark needs is missing; the message says what."""


def _interpreters():
    if sys.version_info >= (3, 12):
        yield sys.executable
    pyenv = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"))
    yield from sorted(pyenv.glob("versions/3.12*/bin/python"))
    yield from filter(None, map(shutil.which, ("python3.12", "python3.13")))


@functools.cache
def _install():
    python, ready = _FOLDER / "bin" / "python", _FOLDER / "ready"
    problem = "it needs Python 3.12 or later, and none was found"
    for interpreter in () if ready.exists() else _interpreters():
        try:
            for command in (
                [interpreter, "-m", "venv", _FOLDER],
                [python, "-m", "pip", "install", REQUIREMENT],
            ):
                subprocess.run(command, check=True, capture_output=True, text=True)
        except subprocess.CalledProcessError as error:
            problem = (error.stderr.strip() or str(error)).splitlines()[-1]
        else:
            ready.touch()
            break
    return python, None if ready.exists() else problem


def peer_python():
    python, problem = _install()
    if problem:
        raise Unavailable(f"cannot install {REQUIREMENT}: {problem}")
    return python
