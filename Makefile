PYTHON ?= python3
VENV ?= .venv
# Installed before the rest. `make setup TORCH=torch==2.11.0` chooses another release.
TORCH ?= torch==2.13.0
BIN := $(VENV)/bin
INSTALLED := $(VENV)/.installed

.PHONY: setup demo test lint tiny-models

setup: $(INSTALLED)

$(INSTALLED): pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet '$(TORCH)'
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@

demo: setup
	$(BIN)/dllm-bench run -m model=tiny_masked decoder=vanilla,fast_dllm \
		decoder.tokens_per_step=1,8 task=sudoku,running_totals limit=50 output_dir=results/demo

test: setup
	$(BIN)/python -m pytest -n 2 --dist loadfile

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

tiny-models: setup
	$(BIN)/python scripts/train_tiny.py tiny_masked
	$(BIN)/python scripts/train_tiny.py tiny_gemma
	$(BIN)/dllm-bench train-routers model=tiny_masked \
		output_dir=dllm_bench/checkpoints/tiny_masked/routers
