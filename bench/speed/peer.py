"""Environments for peers that cannot share ours. Each is made on first use, with Python 3.12+.

PyPI's calibre has our import name. The survival libraries hold pandas back, and are timed in one
process with this checkout.
"""

import functools
import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
REQUIREMENTS = {
    "peer": ["calibre==0.14.0"],
    "survival": ["scikit-survival", "hazardous", "tausurv", "-e", ROOT],
}


class Unavailable(Exception):
    """Something that a benchmark needs is missing; the message says what."""


def _interpreters():
    if sys.version_info >= (3, 12):
        yield sys.executable
    pyenv = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"))
    yield from sorted(pyenv.glob("versions/3.12*/bin/python"))
    yield from filter(None, map(shutil.which, ("python3.12", "python3.13")))


@functools.cache
def _install(name):
    folder = ROOT / f".venv-{name}"
    python, ready = folder / "bin" / "python", folder / "ready"
    problem = "it needs Python 3.12 or later, and none was found"
    for interpreter in () if ready.exists() else _interpreters():
        try:
            for command in (
                [interpreter, "-m", "venv", folder],
                [python, "-m", "pip", "install", *REQUIREMENTS[name]],
            ):
                subprocess.run(command, check=True, capture_output=True, text=True)
        except subprocess.CalledProcessError as error:
            problem = (error.stderr.strip() or str(error)).splitlines()[-1]
        else:
            ready.touch()
            break
    return python, None if ready.exists() else problem


def peer_python(name="peer"):
    python, problem = _install(name)
    if problem:
        raise Unavailable(f"cannot install {REQUIREMENTS[name][0]}: {problem}")
    return python
