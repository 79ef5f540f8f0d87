"""JAX arrays on the CPU."""

from importlib.util import find_spec

import pytest

from ..processes import python

pytestmark = pytest.mark.skipif(not find_spec("jax"), reason="JAX is not installed")
SET_UP = """
import jax, numpy as np, calibre
from tests.oracles import close, overconfident
x, y = overconfident(200)
"""


def test_results_are_jax_arrays_where_it_has_float64():
    code = """
for x64 in (False, True):
    jax.config.update("jax_enable_x64", x64)
    scores = jax.numpy.asarray(x)
    result = calibre.cross_val_calibrate(calibre.PlattCalibrator(), scores, y)
    close(result, calibre.cross_val_calibrate(calibre.PlattCalibrator(), np.asarray(scores), y))
    print(isinstance(result, jax.Array), result.dtype)
print(calibre.brier_score([1], jax.numpy.asarray([0.5], "bfloat16")))
"""
    assert python(SET_UP + code, JAX_PLATFORMS="cpu") == "False float64\nTrue float64\n0.25\n"


def test_a_second_device_resamples_and_two_devices_are_refused():
    code = """
jax.config.update("jax_enable_x64", True)
def lower(p):
    return calibre.bootstrap_ci(calibre.brier_score, y, p, n_resamples=20)["lower"]
close(lower(jax.device_put(x, jax.devices()[1])), lower(x))
mesh = jax.sharding.Mesh(np.array(jax.devices()), "rows")
try:
    lower(jax.device_put(x, jax.NamedSharding(mesh, jax.sharding.PartitionSpec("rows"))))
except ValueError as error:
    print(error)
"""
    two = {"JAX_PLATFORMS": "cpu", "XLA_FLAGS": "--xla_force_host_platform_device_count=2"}
    assert "must be on one device" in python(SET_UP + code, **two)
