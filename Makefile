PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo test test-all test-gpu lint bench reference clean

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

demo: install
	$(BIN)/amsf demo --out runs/demo

test: install
	$(BIN)/pytest -m 'not slow' --numprocesses 2 --dist loadgroup

test-all: install
	$(BIN)/pytest

test-gpu: install
	$(BIN)/pytest --gpu tests/gpu

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy

bench: install
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[bench]'
	$(BIN)/python -m benchmarks

reference: install
	$(BIN)/python -m amsf_ray.study.reference > docs/settings.md

clean:
	rm -rf .venv .mypy_cache .pytest_cache .ruff_cache
