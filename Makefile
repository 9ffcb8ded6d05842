# `make` lists the targets. ARGS is passed on to the program that a target runs.

VENV ?= .venv
BIN := $(abspath $(VENV))/bin
export PATH := $(BIN):$(PATH):$(abspath $(VENV))/conda/bin:/usr/sbin:/sbin
MAKEFLAGS += --no-print-directory
# uv installs no bytecode. If none may be written, every process compiles its imports anew.
unexport PYTHONDONTWRITEBYTECODE

UV_PIP := scripts/uv-pip.sh $(VENV)
INSTALL := $(UV_PIP) install --constraints constraints.txt --build-constraints constraints.txt
WITH_ENGINE := scripts/with-engine.sh
PREPARED := $(WITH_ENGINE) scripts/prepared.sh
JOBS ?= auto
PYTEST = python -m pytest --numprocesses $(JOBS) --maxprocesses 8 --dist loadfile --no-loadscope-reorder
SHELL_FILES = .ci/run $(shell find . -name '*.sh' -not -path './.*' -not -path './$(VENV)/*')

.PHONY: help demo install test test-all test-kubernetes test-podman serve lint docs format bench chaos \
	test-kubernetes-quick test-deploy test-newest-docker test-rootless rootless-tools \
	test-adapters images constraints micromamba plain-image

help:
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "make %-21s %s\n", $$1, $$2 }' Makefile

demo: $(VENV)/.core ## Run a few whole episodes on a pool of its own
	@scripts/need.sh demo
	@scripts/with-runtime.sh swe-pool demo $(ARGS)

install: $(VENV)/.extras ## Install into .venv, with every extra and the test tools

test: ## Install, build the test images and run the tests
	@$(PREPARED) test $(PYTEST) -m 'not slow' $(ARGS)

test-all: images ## The same, with the slow tests
	@$(PREPARED) "test test-all" $(PYTEST) $(ARGS)

test-kubernetes: images ## Test the Kubernetes runtime on a cluster of its own (needs root)
	@$(PREPARED) test tests/kubernetes/cluster.sh run \
		python -m pytest tests/kubernetes tests/conformance --runtime kubernetes $(ARGS)

test-kubernetes-quick: ## The part of that which CI runs
	@$(PREPARED) test tests/kubernetes/cluster.sh run python -m pytest -m 'not slow' \
		tests/kubernetes $(patsubst %,tests/conformance/test_%.py,commands cores networks) \
		--runtime kubernetes $(ARGS)

test-deploy: ## Run the systemd unit, TLS and the dashboard's queries for real (needs root)
	@$(PREPARED) "test test-deploy" python -m pytest tests/deploy/live $(ARGS)

test-podman: ## Put Podman through the conformance suite (needs root)
	@$(PREPARED) "test test-podman" python -m pytest tests/conformance --runtime podman $(ARGS)

test-newest-docker: ## Run the conformance and fault suites on Debian sid's Docker, with the containerd store (needs root)
	@$(PREPARED) test tests/engines/newest.sh $(VENV)/newest-docker $(ARGS)

test-adapters: ## Test Harbor, Inspect and the others, each in its own environment. ARGS=NAME picks one
	@VENV=$(VENV) $(PREPARED) test scripts/test-adapters.sh $(ARGS)

test-rootless: images rootless-tools ## Test the rootless runtime, with its server as an ordinary user
	@$(PREPARED) "test test-rootless" python -m pytest tests/rootless tests/conformance --runtime rootless $(ARGS)

rootless-tools: $(VENV)/rootless/bin/bwrap ## Install the rootless runtime's programs, without root

serve: install ## Run a pool in the foreground
	@python -m pool_server.runtime.choice | grep -vqx rootless || $(MAKE) --silent rootless-tools
	@$(BIN)/swe-pool serve $(ARGS)

docs: install ## Build the manual into site/, and fail on a broken link
	NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build

lint: docs ## Check style, types, shell programs, dependencies, imports and the manual
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/shellcheck --external-sources $(SHELL_FILES)
	$(BIN)/deptry .
	$(BIN)/lint-imports

format: install ## Mend what ruff can
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

bench: rootless-tools ## Measure speed and memory against their targets
	@$(PREPARED) bench python -m benchmarks $(ARGS)

chaos: ## Run episodes while servers, workers, replies and containers are destroyed
	@$(PREPARED) "chaos test" python -m benchmarks.chaos $(ARGS)

images: ## Build the test images ahead of time
	@$(PREPARED) images python -m tests.support.images conda

constraints: | $(VENV)/bin/uv ## Pin new dependencies in constraints.txt. ARGS=--upgrade moves every pin
	@$(UV_PIP) compile pyproject.toml scripts/tools.in --all-extras --universal \
		--python-version 3.11 --no-header --no-annotate --output-file constraints.txt $(ARGS)

# The steps of the targets above.

plain-image: | $(VENV)/bin/uv
	@$(BIN)/python -m tests.support.images plain

micromamba: install
	@command -v micromamba >/dev/null || { \
		echo "Installing conda-forge's micromamba into $(VENV)/conda."; \
		$(INSTALL) py-rattler && python scripts/conda_install.py $(VENV)/conda 'micromamba>=2,<3'; }

$(VENV)/rootless/bin/bwrap: | $(VENV)/bin/uv
	@echo "Installing conda-forge's bubblewrap, skopeo and slirp4netns into $(VENV)/rootless."
	@$(INSTALL) py-rattler
	@python scripts/conda_install.py $(abspath $(VENV))/rootless bubblewrap libseccomp skopeo slirp4netns

$(VENV)/bin/uv:
	@scripts/make-venv.sh $(VENV)

$(VENV)/.core: pyproject.toml constraints.txt | $(VENV)/bin/uv
	@echo "Installing swe-pool into $(VENV)."
	@$(INSTALL) --editable .
	@$(BIN)/python -c 'import pool_cli.main, pool_server.server, pool_server.startup'
	@touch $@

$(VENV)/.extras: pyproject.toml constraints.txt | $(VENV)/bin/uv
	@echo "Installing swe-pool and its extras into $(VENV)."
	@$(INSTALL) --editable . --requirements pyproject.toml --all-extras
	@$(BIN)/python -c 'import pool_cli.main, pool_server.startup, pool_server.grading.scorer'
	@touch $@ $(VENV)/.core
