"""Five-fold calibration and a very large matrix on the card, checked against the CPU."""

import argparse
import sys
from functools import cache, partial
from pathlib import Path

import calibre
from calibre import BetaCalibrator, IsotonicCalibrator, PlattCalibrator, TemperatureScaler

from ..speed.harness import machine
from . import device, past_2_31
from .answers import Reference
from .backend_calls import Call, out_of_fold
from .inputs import Inputs
from .records import Records
from .runners import BACKENDS

_temperature = out_of_fold(TemperatureScaler, input="logit")
JOBS = [
    Call("five-fold isotonic", "x y folds", out_of_fold(IsotonicCalibrator), (10**8,)),
    Call("five-fold Platt", "x y folds", out_of_fold(PlattCalibrator), (10**8,), 1e-7),
    Call("five-fold float32 beta", "float32 y folds", out_of_fold(BetaCalibrator), (10**7,), 1e-6),
    Call("five-fold temperature", "x y folds", _temperature, (50_000,), 1e-6, classes=1000),
]
_FEWEST_ROWS = 100


def _run(records, job, inputs):
    reference = Reference()
    names = {"work": job.name, "rows": inputs.rows}
    cpu = BACKENDS["numpy"]
    gpu = BACKENDS["cupy"]
    # The CPU's one call includes its compiling, so its time is not recorded.
    with records.adding(backend=cpu.name, **names):
        reference.check(job.function(*cpu.arguments(job, inputs)), job.tolerance)
    with records.adding(backend=gpu.name, **names) as record:
        measured, result = gpu.measure(partial(job.function, *gpu.arguments(job, inputs)))
        if not hasattr(result, "__cuda_array_interface__"):
            raise TypeError(f"the result left the device, as a {type(result).__name__}")
        record |= measured | reference.check(calibre.to_device(result, "cpu"), job.tolerance)


def run(folder, max_rows):
    """Run, print and save the jobs, and say whether every one ran and agreed."""
    hardware = f"{machine()}; {device.description()}"
    print(hardware)
    records = Records(folder / "main-job.json", lambda _: {"hardware": hardware})
    inputs = cache(Inputs)
    for job in JOBS:
        most = max(_FEWEST_ROWS, int(max_rows) // job.classes)
        _run(records, job, inputs(min(*job.sizes, most), job.classes))
    inputs.cache_clear()
    past_2_31.run(records, max_rows)
    return records.passed


def main():
    parser = argparse.ArgumentParser(prog="python -m bench.gpu.main_job", description=__doc__)
    parser.add_argument("--output", type=Path, default=Path("bench-results"), help="a folder")
    parser.add_argument("--max-rows", type=float, default=3e9, help="the most scores in a job")
    arguments = parser.parse_args()
    device.require()
    arguments.output.mkdir(parents=True, exist_ok=True)
    return not run(arguments.output, arguments.max_rows)


if __name__ == "__main__":
    sys.exit(main())
