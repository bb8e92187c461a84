# By default, python3 if it is 3.11, 3.12 or 3.13, and otherwise another Python on the PATH that is.
PYTHON ?=
VENV ?= .venv
# Installed before the rest. `make setup TORCH=torch==2.11.0` chooses another release.
TORCH ?= torch==2.13.0
# By default, the build that fits this machine's NVIDIA driver. Name one, as cu126, on a login node.
TORCH_BUILD ?=
# Set it to install on a GPU machine that lacks Python.h or a C compiler.
WITHOUT_COMPILING ?=
BIN := $(VENV)/bin
INSTALLED := $(VENV)/.installed

SCALE ?= full
PAPER ?=
DRY_RUN ?=
DIR ?=
DEVICE ?= auto
TEST_OPTIONS ?=
# Variables in lower case are passed on: `make reproduce-table1 SCALE=tiny limit=4`.
LETTERS := a b c d e f g h i j k l m n o p q r s t u v w x y z
KEYS = $(foreach name,$(sort $(filter $(addsuffix %,$(LETTERS)),$(.VARIABLES))),$\
	$(if $(filter command line,$(origin $(name))), '$(name)=$($(name))'))
TABLES = reproduce scale=$(SCALE) $(if $(PAPER),paper=$(PAPER))
REPRODUCE = $(strip $(BIN)/dllm-bench $(TABLES) $(if $(DRY_RUN),--dry-run) $(KEYS))
STORED = $(patsubst %/runs,%,$(wildcard results/full/runs results/tiny/runs))

.PHONY: setup constraints fetch demo reproduce-table1 ablations figures test notebooks bench gpu-check lint tiny-models

setup: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	PYTHON='$(PYTHON)' VENV='$(VENV)' TORCH='$(TORCH)' TORCH_BUILD='$(TORCH_BUILD)' \
		WITHOUT_COMPILING='$(WITHOUT_COMPILING)' sh scripts/setup.sh
	touch $@

# Needs uv. It keeps the pins that still fit pyproject.toml; with UPGRADE=1 it takes the newest.
# torch and its CUDA libraries are left out, since TORCH and its build decide them.
constraints:
	printf '%s\n' pip '$(TORCH)' | uv pip compile pyproject.toml - --extra dev --quiet \
		--python-version 3.11.0 --python-platform linux $(if $(UPGRADE),--upgrade) --no-annotate \
		--custom-compile-command 'make constraints' --output-file constraints.txt
	sed -i -E '/^(torch|triton|nvidia-.*|cuda-.*)==/d' constraints.txt

fetch: setup
	$(strip $(BIN)/dllm-bench fetch $(TABLES) $(KEYS))

demo: setup
	$(BIN)/dllm-bench run +experiment=demo
	$(BIN)/dllm-bench report results/demo >/dev/null

reproduce-table1: setup
	$(REPRODUCE)

ablations: setup
	$(REPRODUCE) table=ablations

figures: setup
	$(if $(or $(DIR),$(STORED)),,$(error No stored runs. Run `make reproduce-table1 SCALE=tiny`, or name a folder as DIR=))
	for folder in $(if $(DIR),'$(DIR)',$(STORED)); do $(BIN)/dllm-bench report "$$folder" >/dev/null || exit; done

test: setup
	$(BIN)/python -m pytest -n 2 --dist worksteal $(TEST_OPTIONS)

notebooks: setup
	PATH="$(abspath $(BIN)):$$PATH" $(BIN)/jupyter-execute notebooks/*.ipynb

bench: setup
	$(BIN)/python scripts/bench.py $(PARTS)

gpu-check: setup
	$(BIN)/python scripts/gpu_check.py --device $(DEVICE)

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

tiny-models: setup
	$(BIN)/python scripts/train_tiny.py tiny_masked
	$(BIN)/python scripts/train_tiny.py tiny_gemma
	$(BIN)/python scripts/train_tiny.py tiny_llada2
	$(BIN)/dllm-bench train-routers model=tiny_masked \
		output_dir=dllm_bench/checkpoints/tiny_masked/routers
