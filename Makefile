PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALLED := $(VENV)/.dev

# Real compilers, time-outs and restarts. `make test SLOW=` runs them too, as CI does.
SLOW ?= tests/compat/test_compile.py tests/efficiency/test_counting.py tests/failures/test_restarts.py tests/hangs/test_jobs.py

.PHONY: demo test lint bench test-matrix test-gpu gpu-kit

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@

demo: $(VENV)/.demo
	$(BIN)/opentelemetry-instrument $(BIN)/python examples/train.py
	$(BIN)/torchvitals report --html torchvitals-runs/report.html

test: $(INSTALLED)
	$(BIN)/python -m pytest --numprocesses auto --maxprocesses 8 --dist loadfile $(addprefix --ignore=,$(SLOW))

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(INSTALLED)
	$(BIN)/python -m benchmarks.overhead

test-matrix: $(INSTALLED)
	$(BIN)/python -m tests.matrix

# On the machine's own torch. What else it needs is installed there, or comes from `make gpu-kit`.
test-gpu:
	PYTHONPATH="$(CURDIR)/src:$(CURDIR)/build/gpu-kit:$$PYTHONPATH" $(or $(wildcard $(BIN)/python),$(PYTHON)) -m tests.hardware $(RESULTS)

gpu-kit: | $(BIN)/python
	rm -rf build/gpu-kit
	PYTHON=$(BIN)/python deploy/kubernetes/operator/install.sh build/gpu-kit

-include collector-config/stack.mk
