PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint test-slow test-live test-postgres mutate soak bench bench-quick bench-docs docs fixture

# Each stamp stands for an environment with one set of extras.
$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/core.stamp: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable .
	@touch $@

.venv/%.stamp: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable '.[$*]'
	@touch $@

demo: .venv/core.stamp
	@$(BIN)/botpost demo

test: .venv/dev.stamp
	$(BIN)/pytest --numprocesses auto --dist worksteal --quiet

lint: .venv/dev.stamp
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test-slow: .venv/dev.stamp
	$(BIN)/pytest --numprocesses auto --dist worksteal --quiet -m slow

.venv-synapse/stamp:
	$(PYTHON) -m venv .venv-synapse
	.venv-synapse/bin/pip install --quiet matrix-synapse==1.163.2
	@touch $@

.venv-crabline/stamp: tests/live/crabline/package.json tests/live/crabline/package-lock.json
	mkdir -p $(@D)
	cp $^ $(@D)
	cd $(@D) && npm ci --ignore-scripts --no-audit --no-fund --loglevel=error
	@touch $@

test-live: .venv/dev.stamp .venv-synapse/stamp .venv-crabline/stamp
	$(BIN)/pytest --quiet -m live

test-postgres: .venv/dev.stamp
	$(BIN)/pytest --numprocesses 2 --dist worksteal --quiet -m postgres

.venv/bench.stamp: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable '.[dev,bench]'
	@touch $@

BENCH := $(BIN)/pytest benchmarks --quiet --timeout=0 --benchmark-columns=median,iqr,rounds

bench: .venv/bench.stamp
	$(BENCH) --benchmark-max-time=0.25

bench-quick: .venv/bench.stamp
	$(BENCH) --quick --benchmark-max-time=0.01 --benchmark-min-rounds=1

bench-docs: .venv/bench.stamp
	$(BENCH) --benchmark-max-time=0.25 --page docs/performance.md

.venv-mutmut/stamp: pyproject.toml
	$(PYTHON) -m venv .venv-mutmut
	.venv-mutmut/bin/pip install --quiet mutmut==3.10.0 --editable .
	@touch $@

mutate: .venv-mutmut/stamp
	.venv-mutmut/bin/python tests/statemachines/mutate.py

soak: .venv/dev.stamp
	SOAK_KILLS=1000 $(BIN)/pytest --quiet -m "slow or not slow" tests/soak

docs: .venv/dev.stamp
	$(BIN)/botpost spec diagrams
	$(BIN)/python docs/reference.py

fixture: .venv/dev.stamp
	$(BIN)/python -m tests.operations.every_state
