PYTHON ?= python3
VENV ?= .venv
TORCH ?= torch==2.13.0
BIN := $(VENV)/bin
READY := $(VENV)/.ready

# The two ends of what is supported. The default environment lies between them.
OLDEST_PYTHON ?= python3.10
NEWEST_PYTHON ?= python3.14
# The oldest has every dependency at the lowest version that pyproject.toml allows.
LOWEST := $(shell sed -n '/^dependencies/,/^]/s/^ *"\([a-z]*\)>=\([0-9a-z.]*\)[";].*/\1==\2/p' pyproject.toml)
OLDEST := VENV=.matrix/oldest PYTHON=$(OLDEST_PYTHON) TORCH='$(LOWEST) pytest==8.0'
NEWEST := VENV=.matrix/newest PYTHON=$(NEWEST_PYTHON) TORCH=torch

REPORT = reports/torch-$(shell $(BIN)/python -c 'import torch; print(torch.__version__.split("+")[0])').md

.PHONY: setup check test test-quick test-browser mutations lint lint-action matrix report reports report-systems report-production report-composites check-report picture

setup: $(READY)

$(READY): pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet $(TORCH) --editable '.[dev]'
	touch $@

check: $(READY)
	$(BIN)/compliance check opinfo.catalog

test: $(READY)
	$(BIN)/python -m pytest -n auto

# About a minute on two cores. It leaves out the tests that mostly wait for new processes.
QUICK := calls checks engine gate scan systems torch_db watch writers cli/test_targets.py \
	docs/test_layout.py opinfo/test_descriptor.py subclass/test_ops.py
test-quick: $(READY)
	$(BIN)/python -m pytest -n auto $(addprefix tests/,$(QUICK)) \
		--ignore tests/systems/test_running.py -k 'not out_of_memory and not rerun_command'

# Plants one error at a time in sound ops, and prints the share that the checks catch.
mutations: $(READY)
	$(BIN)/python benchmarks/mutations.py

# Needs chromium and chromedriver on PATH.
test-browser: $(READY)
	$(BIN)/python -m pytest tests/browser

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# actionlint reads action.yml only through a workflow, in a folder that looks like a repository.
lint-action:
	folder=$$(mktemp -d) && trap 'rm -rf "$$folder"' EXIT && \
	mkdir -p "$$folder/.git" "$$folder/.github/workflows" && \
	cp action.yml "$$folder" && cp examples/workflow.yml "$$folder/.github/workflows" && \
	cd "$$folder" && actionlint

matrix:
	$(MAKE) check test $(OLDEST)
	$(MAKE) check test
	$(MAKE) check test $(NEWEST)

report: $(READY)
	$(BIN)/compliance check opinfo.torch_db --markdown $(REPORT)

reports:
	$(MAKE) report
	$(MAKE) report $(NEWEST)

# About a quarter of an hour on two cores.
report-systems: $(READY)
	$(BIN)/python benchmarks/torch_systems.py all $(REPORT:.md=-systems.md)

# About as long.
report-production: $(READY)
	$(BIN)/python benchmarks/torch_systems.py production $(REPORT:.md=-production.md)

report-composites: $(READY)
	$(BIN)/python benchmarks/aten_composites.py $(REPORT:.md=-composites.md)

# Gates torch's op database, and fails if the committed report is stale. The build's name, such as
# +cpu, is no part of the comparison.
check-report: $(READY)
	mkdir -p build
	$(BIN)/compliance check opinfo.torch_db --markdown build/report.md > build/report.log || \
		{ cat build/report.log; exit 1; }
	tail -n 1 build/report.log
	diff -u -I 'torch [0-9][0-9.]*.*seed' $(REPORT) build/report.md || \
		{ echo "$(REPORT) is stale: run 'make report'"; exit 1; }

# The README's picture of the HTML page. Needs chromium on PATH, which as root needs its flag.
picture: $(READY)
	$(BIN)/python -m pip install --quiet --no-deps --upgrade --target build/picture kornia==0.9.2 kornia_rs
	cd build/picture && { $(abspath $(BIN))/compliance scan kornia.losses --html page.html \
		-k 'dice or focal or psnr or tversky or lovasz or variation or divergence' \
		--under all,sharded,dynamic,export,autocast,checkpoint,inference || test $$? = 1; }
	chromium --headless --disable-gpu --disable-background-networking --window-size=1280,800 \
		$$(test $$(id -u) = 0 && echo --no-sandbox) --screenshot=docs/page.png build/picture/page.html
