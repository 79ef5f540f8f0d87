"""Count what the CUDA path launches, transfers and allocates on the simulated GPU.

``python -m bench.gpu.simulated``. It gives no times, which would mean nothing there.
"""

import argparse
from functools import partial

import calibre
from calibre._bench.basics import forecasts
from tests import hostgpu

from ..speed.harness import verdict
from .backend_calls import BY_NAME
from .inputs import Inputs
from .runners import BACKENDS

SMALL_WORK = [
    ("Platt", 300_000, 1, 150),
    ("wide temperature", 3000, 77, 60),
    ("Platt, float32", 300_000, 1, 150),
    ("temperature transform", 3000, 77, 2),
    ("comparison", 100_000, 1, 200),
    ("vector", 3000, 77, None),
    ("matrix", 12_000, 10, None),
    ("linear vector", 12_000, 10, None),
    ("summary", 10**6, 1, None),
    ("ensemble", 10**6, 1, None),
    ("comparison", 10**6, 1, None),
    ("ensemble transform", 10**6, 1, None),
    ("report", 3 * 10**6, 1, None),
    ("bands", 3 * 10**6, 1, None),
    ("meter", 3000, 77, None),
    ("temperature, 40 batches", 100, 77, None),
    ("fit, 10 batches", 12_000, 1, None),
    ("segments", 120_000, 1, None),
    ("labels", 120_000, 1, None),
    ("falling", 120_000, 1, None),
    ("table of amounts", 120_000, 1, None),
    ("top few", 3000, 77, None),
    ("table", 120_000, 1, None),
    ("statistics", 120_000, 1, None),
    ("decision curve", 120_000, 1, None),
    ("threshold", 10**6, 1, None),
    ("payoffs", 120_000, 1, None),
    ("prior", 120_000, 1, None),
    ("censoring weights", 120_000, 1, None),
    ("stability", 120_000, 1, None),
    ("target mean", 120_000, 1, None),
    ("grades", 120_000, 1, None),
    ("models", 120_000, 1, None),
]
"""A call of the backend benchmark, its rows and classes, and the most launches that pass."""


def count(title, n, call, most_launches=None):
    import cupy

    pool, peak = cupy.get_default_memory_pool(), 0

    class Watch(cupy.cuda.MemoryHook):
        def malloc_postprocess(self, **_):
            nonlocal peak
            peak = max(peak, pool.used_bytes())

    live = pool.used_bytes()
    hostgpu.counters.reset()
    with Watch():
        result = call()
    beyond, found = max(0, peak - live - getattr(result, "nbytes", 0)), hostgpu.counters
    target = ""
    if most_launches:
        target = f"  at most {most_launches:,} launches: {verdict(found.launches <= most_launches)}"
    print(
        f"{title:28}{n:>12,}{found.launches:>10}{found.syncs:>7}{found.bytes_to_host:>12,}"
        f"{found.bytes_to_device:>12,}{beyond / n:>9.1f}{target}",
        flush=True,
    )
    return result


def count_calls(n):
    x, y = (calibre.to_device(column, "cuda") for column in forecasts(n))
    model = calibre.IsotonicCalibrator()
    count("fit", n, lambda: model.fit(x, y))
    folds = count("assign_folds", n, lambda: calibre.assign_folds(x, y))
    count(
        "out of fold, ready folds",
        n,
        lambda: calibre.cross_val_calibrate(model, x, y, cv=folds),
    )


def count_small_work():
    for name, rows, classes, most_launches in SMALL_WORK:
        call = BY_NAME[name]
        arguments = BACKENDS["cupy"].arguments(call, Inputs(rows, classes))
        title = name if classes == 1 else f"{name}, {classes} classes"
        count(title, rows, partial(call.function, *arguments), most_launches)


def main():
    parser = argparse.ArgumentParser(prog="python -m bench.gpu.simulated", description=__doc__)
    parser.add_argument("--max-rows", type=float, default=1e7, help="for the isotonic calls")
    max_rows = parser.parse_args().max_rows
    hostgpu.install()
    calibre.to_device([0.0], "cuda")  # so that no call is charged for the probe of the device
    print(f"{'':28}{'rows':>12}  launches  reads     to host   to device    B/row")
    for size in (10**6, 10**7):
        if size <= max_rows:
            count_calls(size)
    count_small_work()


if __name__ == "__main__":
    main()
