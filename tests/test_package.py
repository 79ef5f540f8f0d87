"""The package as a whole: its names, its imports, and the places that it has to run in."""

import importlib
import multiprocessing
import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import threadpoolctl

import calibre
from calibre.backends import _threads

from .oracles import close, isotonic, overconfident
from .processes import ROOT, python

PUBLIC = {
    "backends": "available_devices to_device",
    "calibrators": """BaseCalibrator BetaCalibrator CenteredIsotonicCalibrator IsotonicCalibrator
        NearlyIsotonicCalibrator OneVsRestCalibrator PlattCalibrator RelaxedPAVACalibrator
        SplineCalibrator TemperatureScaler VennAbersCalibrator""",
    "classifier": "CalibratedClassifier",
    "comparison": "CalibratorComparison compare_calibrators",
    "diagnostics": "detect_plateaus run_plateau_diagnostics",
    "evaluation": """CalibrationReport ReliabilityDiagram bootstrap_ci calibration_report
        calibration_test confidence_bands consistency_bands corp_reliability score_decomposition""",
    "metrics": """brier_score calibration_curve correlation_metrics debiased_calibration_error
        expected_calibration_error log_loss maximum_calibration_error mean_calibration_error
        plugin_calibration_error root_mean_squared_calibration_error smooth_calibration_error
        sweep_calibration_error tie_preservation_score unique_value_counts""",
    "multiclass": """classwise_decomposition classwise_ece classwise_reliability
        miscalibration_profile top_label_ece""",
    "persistence": "load save",
    "plots": """plot_calibrator_comparison plot_classwise_reliability plot_ece_bin_sensitivity
        plot_mcb_dsc_plane plot_miscalibration_profile plot_reliability_diagram
        plot_resolution_frontier plot_resolution_loss plot_score_decomposition""",
    "selection": "assign_folds cross_val_calibrate make_folds resolve_auto select_by_cv",
}
LARGE_FIT = """
import numpy as np, calibre
from tests.oracles import close, isotonic, overconfident
x, y = overconfident(140_000)
close(calibre.IsotonicCalibrator().fit_transform(x, y), np.interp(x, *isotonic(x, y)))
"""


def test_public_names_are_these_and_no_others():
    assert calibre.__all__ == sorted(" ".join(PUBLIC.values()).split())
    for module, names in PUBLIC.items():
        home = importlib.import_module(f"calibre.{module}")
        assert sorted(home.__all__) == sorted(names.split())
        assert all(getattr(calibre, name) is getattr(home, name) for name in home.__all__)


def test_small_jobs_load_nothing_heavy():
    code = """
from calibre import *
cross_val_calibrate(NearlyIsotonicCalibrator(), range(1000), [0, 1] * 500)
print([name for name in ("numba", "cupy", "matplotlib", "dask", "pyarrow") if name in sys.modules])
"""
    assert python(code, absent=("pandas",)) == "[]\n"


def test_large_jobs_run_without_numba():
    assert python(LARGE_FIT + "print('numba' in sys.modules)", absent=("numba",)) == "False\n"


def test_kernels_compile_where_no_cache_can_be_written():
    code = """
from numba.core import caching
caching.CacheImpl._locator_classes = []
import numpy as np
from calibre.backends import _numba
out = np.empty((1, 1))
_numba.segment_sum(np.ones((1, 3)), np.zeros(1, int), out)
print(out)
"""
    assert python(code) == "[[3.]]\n"


def large_fit(seed):
    x, y = overconfident(140_000, seed)
    return calibre.IsotonicCalibrator().fit(x, y).transform(x)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_calls_are_safe_from_threads_and_after_a_fork():
    expected = [large_fit(seed) for seed in range(4)]
    x, y = overconfident(140_000, 0)
    close(expected[0], np.interp(x, *isotonic(x, y)))
    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_array_equal(list(pool.map(large_fit, range(4))), expected)
    if "fork" in multiprocessing.get_all_start_methods():
        with multiprocessing.get_context("fork").Pool(1) as pool:
            np.testing.assert_array_equal(pool.apply_async(large_fit, [1]).get(60), expected[1])


@pytest.mark.parametrize("variable", ["OMP_NUM_THREADS", "NUMBA_NUM_THREADS"])
def test_thread_limits_are_honoured(monkeypatch, variable):
    expected = large_fit(0)
    with threadpoolctl.threadpool_limits(1):
        assert _threads.thread_count() == 1
    monkeypatch.setenv(variable, "1")
    assert _threads.thread_count() == 1
    np.testing.assert_array_equal(large_fit(0), expected)


def test_a_device_without_float64_computes_on_the_host():
    strict = pytest.importorskip("array_api_strict")
    x = strict.asarray([1, 2, 3, 4], dtype=strict.float32, device=strict.Device("no_float64"))
    close(calibre.IsotonicCalibrator().fit_transform(x, [0, 1, 0, 1]), [0, 0.5, 0.5, 1])


def test_the_demo_removes_most_miscalibration(capsys):
    from calibre._cli import main

    assert main(["demo"]) == 0
    printed = capsys.readouterr().out
    before, after = map(float, re.search(r"miscalibration +(\S+) +(\S+)", printed).groups())
    assert "Device: c" in printed
    assert after < before / 3


@pytest.mark.parametrize("page", ["README.md", *(f"docs/{p.name}" for p in ROOT.glob("docs/*.md"))])
def test_examples_in_the_docs_run_and_links_lead_somewhere(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = (ROOT / page).read_text()
    links = re.findall(r"\]\((?!http)([^)#]+)", text)
    assert [link for link in links if not ((ROOT / page).parent / link).exists()] == []
    names = {}
    for block in re.findall(r"```python\n(.*?)```", text, re.DOTALL):
        for package in re.findall(r"(?:import|from) (dask|polars)\b", block):
            pytest.importorskip(package)
        exec(block, names)
