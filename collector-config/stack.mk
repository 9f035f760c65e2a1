.PHONY: collector dashboards test-stack bench-fleet

# Needs Go and Python, but not the project's environment.
collector:
	$(PYTHON) tools/build.py --copy-to build collector

dashboards: $(INSTALLED)
	$(BIN)/python -m tools.dashboards

test-stack: $(INSTALLED)
	$(BIN)/python tools/build.py
	$(BIN)/python -m pytest tests/stack

bench-fleet: $(INSTALLED)
	$(BIN)/python -m benchmarks.fleet --ranks $(or $(RANKS),4096)
