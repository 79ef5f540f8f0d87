PYTHON ?= python3
OUT ?= bench-results
CONDA ?= micromamba
ENGINES ?= .engines

.PHONY: demo test test-quick test-all test-engines test-cuda test-cuda-floor kernel-budget lint docs bench wheels check-gpu sanitize-gpu

demo: .venv-demo/ready
	.venv-demo/bin/python -m calibre demo

test: .venv/ready
	.venv/bin/python -m pytest -q -n auto --dist worksteal

test-quick: .venv/ready
	.venv/bin/python -m pytest -q -n auto --dist worksteal -m 'not slow'

# The same suite, which takes in torch, JAX and the other peers once they are installed.
test-all: .venv/peers
	.venv/bin/python -m pytest -q -n auto --dist worksteal

# SQL on real servers and Spark, which the tests start on loopback and stop.
test-engines: .venv/engines $(ENGINES)/bin/mysqld
	CALIBRE_ENGINES=$(ENGINES) .venv/bin/python -m pytest -q -n 2 --dist loadgroup tests/export/test_engines.py

# On the card if the machine has one. Otherwise, or with SIMULATE=1, on the simulator.
test-cuda: .venv/cuda
	$(CUDA_TESTS) $(ARGS)

# The oldest CuPy that the extras allow, which is put before the newest on the path.
test-cuda-floor: .venv/cuda .venv/floor/cupy
	PYTHONPATH=.venv/floor $(CUDA_TESTS) $(or $(ARGS),tests/backends/cuda/test_devices.py tests/backends/cuda/test_libraries.py tests/backends/test_primitives.py tests/backends/test_fused_sums.py)

# Counts from the kernels' machine code. It needs no card.
kernel-budget: .venv/cuda
	.venv/bin/python -m pip install -q nvidia-cuda-nvdisasm
	.venv/bin/python -m bench.gpu.kernel_budget

lint: .venv/ready
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/python -m tools.docstrings

# Any warning, such as a broken link, is an error.
docs: .venv/docs
	.venv/bin/python -m sphinx -q -E -W --keep-going -c docs . build/docs
	@echo 'Open build/docs/index.html'

# ARGS=--publish writes the run into the README and docs/evidence/performance.md.
bench: .venv-bench/ready
	.venv-bench/bin/python -m bench $(ARGS)

.venv-bench/ready: pyproject.toml
	$(PYTHON) -m venv .venv-bench
	.venv-bench/bin/python -m pip install -q -e '.[bench]'
	touch $@

# What a CUDA image lacks. The checks import these from the wheels, so they must be pure Python.
wheels:
	rm -rf .wheels
	$(PYTHON) -m pip download -q --no-deps --only-binary=:all: --python-version 3.12 --platform any \
		-d .wheels 'array-api-compat>=1.12'

# These two run on $(PYTHON) as it is: no network, no virtual environment and no install.
check-gpu:
	$(PYTHON) -m bench.gpu.check --output "$(OUT)" $(if $(SIMULATED),--simulate) $(ARGS)

sanitize-gpu:
	$(PYTHON) -m bench.gpu.sanitize --output "$(OUT)/sanitize" $(ARGS)

SIMULATED = $(filter 1,$(SIMULATE))
CUDA_TESTS = $(if $(SIMULATED),HOSTGPU=1 ).venv/bin/python -m pytest -q -n 2 --dist worksteal --cuda
# The extra that suits the card, its driver and torch. With no card, the simulator takes cuda13.
CUDA_EXTRA = $(or $(if $(SIMULATED),,$(shell .venv/bin/python -m bench.gpu.card)),cuda13)

.venv-demo/ready: pyproject.toml
	$(PYTHON) -m venv .venv-demo
	.venv-demo/bin/python -m pip install -q -e .
	extra=$$(.venv-demo/bin/python -m bench.gpu.card); \
		[ -z "$$extra" ] || .venv-demo/bin/python -m pip install -q -e ".[$$extra]"
	touch $@

.venv/cuda: .venv/ready
	.venv/bin/python -m pip install -q -e '.[$(CUDA_EXTRA)]'
	touch $@

.venv/floor/cupy: | .venv/cuda
	.venv/bin/python -m pip install -q --no-deps --target .venv/floor 'cupy-$(CUDA_EXTRA)x==14.2.0'

.venv/ready: pyproject.toml
	$(PYTHON) -m venv .venv
	.venv/bin/python -m pip install -q -e '.[dev]'
	touch $@

.venv/docs .venv/peers .venv/engines: .venv/%: .venv/ready
	.venv/bin/python -m pip install -q -e '.[$*]'
	touch $@

$(ENGINES)/bin/mysqld:
	$(CONDA) create -q -y -p $(abspath $(ENGINES)) -c conda-forge mysql-server postgresql 'openjdk=21'
