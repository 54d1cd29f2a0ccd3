# Each target does its own set-up: a virtual environment, an engine and a base image.
PYTHON ?= python3
BIN := .venv/bin
ENGINE := scripts/with-engine
EMULATED := $(ENGINE) scripts/with-emulation
# The framework's CUDA builds in matrix.yaml are for x86-64, so an Arm host builds CPU images.
MATRIX := $(if $(filter aarch64 arm64,$(shell uname -m)),examples/arm/matrix.yaml,matrix.yaml)
TOOLS := $(CURDIR)/.venv/tools/bin
# In CI, a skipped test fails.
PYTEST := PATH="$$PATH:$(TOOLS)" $(EMULATED) $(BIN)/pytest $(if $(CI),--no-skips)
PARALLEL := --numprocesses=2 --dist=loadfile --no-loadscope-reorder

.PHONY: build unit quick test test-long test-engines test-images sweep test-gpu lint bench engine-stop test-tools
.PHONY: docs test-part-quick test-part-images test-part-engine
build: .venv/ready
	$(ENGINE) $(BIN)/imgbuild matrix build --file $(MATRIX) $(ARGS)

# It needs gcc, and neither root nor an engine.
unit: lint
	PATH="$$PATH:$(TOOLS)" $(BIN)/pytest tests/unit -m "not slow" --numprocesses=auto $(ARGS)

# Each kind of row, leaks and the publish gate, on the real engine.
quick: lint test-tools
	$(PYTEST) tests/engine tests/unit -m "(quick or unit) and not slow" $(PARALLEL) $(ARGS)

test: lint test-tools
	$(PYTEST) -m "not every_image and not long" $(PARALLEL) $(ARGS)

# `make test` in three parts, for a CI service that runs jobs side by side.
test-part-quick: quick
test-part-images: test-tools
	$(PYTEST) tests/images tests/unit -m "(slow or not unit) and not every_image and not long" $(PARALLEL)
test-part-engine: test-tools
	$(PYTEST) tests/engine -m "not quick and not long" $(PARALLEL)

test-long: test-tools
	$(BIN)/python scripts/conda_tools.py .venv/tools grype syft trivy
	$(PYTEST) -m long $(PARALLEL) $(ARGS)

# On each of the other kinds in scripts/engine-kind: the tests of what engines do differently, or
# with ALL=1 every engine test.
test-engines: test-tools
	for kind in $(or $(ENGINES),overlay2 containerd-26 overlay2-26 docker-20 podman); do \
		export IMGBUILD_ENGINE=$$kind IMGBUILD_BUILDER=$$([ $$kind = docker-20 ] && echo classic || echo auto); \
		$(PYTEST) tests/engine $(if $(ALL),,-m "on_each_engine and not long") $(PARALLEL) $(ARGS) || failed="$$failed $$kind"; \
		$(ENGINE) --stop; \
	done; test -z "$$failed" || { echo "failed on:$$failed"; exit 1; }

test-images: test-tools
	$(PYTEST) tests/images $(ARGS)

# Forty GPU packages through `check` and a build's load tests. It is also a part of test-images.
sweep: test-tools
	$(PYTEST) tests/images/test_sweep.py $(ARGS)

# On the machine's own Python, with its torch or JAX: it installs nothing and needs no network.
test-gpu:
	PYTHONPATH="src:tests:$$PYTHONPATH" $(PYTHON) -m gpu $(ARGS)

lint: .venv/ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/shellcheck --external-sources --source-path=SCRIPTDIR .ci/run \
		$$(find scripts -type f ! -name '*.py*') $$(find src -name '*.sh')

# Writes the generated reference pages, and builds the site in dist/site.
docs: .venv/ready
	$(BIN)/python scripts/reference.py
	$(BIN)/mkdocs build

bench: test-tools
	$(BIN)/python scripts/conda_tools.py .venv/tools "cuda-cuobjdump 12.9.*"
	PATH="$$PATH:$(TOOLS)" $(ENGINE) $(BIN)/python -m benchmarks $(ARGS)

engine-stop:
	$(ENGINE) --stop

test-tools: .venv/ready
	scripts/need gcc:gcc g++:g++ as:binutils openssl:openssl pkill:procps git:git jq:jq docker:docker.io \
		docker-registry:docker-registry htpasswd:apache2-utils
	test -e /usr/include/stdio.h || scripts/need libc-headers:libc6-dev
	scripts/need chromium:chromium || echo "the report's browser test will be skipped"
	$(BIN)/python scripts/conda_tools.py .venv/tools actionlint cosign docker-buildx
	command -v nvcc || $(BIN)/python scripts/conda_tools.py .venv/tools "cuda-nvcc 12.9.*"

.venv/ready: pyproject.toml
	$(PYTHON) -c 'import ensurepip' 2>/dev/null || scripts/need python3-venv:python3-venv
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@
