PYTHON ?= python3
BIN := .venv/bin
READY := .venv/installed
GAZEBO ?= $(HOME)/.cache/spinal-gazebo
AARCH64 ?= $(HOME)/.cache/spinal-aarch64
# Not for root itself, which would lose its real-time priorities.
AS_ROOT = $(if $(filter 0,$(shell id -u)),,--map-root-user)
export ORT_DISABLE_TELEMETRY := 1

.PHONY: demo test test-slow test-long lint docs coverage mutate socketcan aarch64 gazebo bench soak

demo: .venv/runs
	$(BIN)/spinal demo $(ARGS)

test: $(READY)
	$(BIN)/python -m compileall -q spinal
	$(BIN)/python -m tests.compile_kernels
	$(BIN)/pytest -q -n auto --dist worksteal -m "not slow"

test-slow: $(READY)
	$(BIN)/pytest -q -n auto --dist worksteal -m "slow and not long"

test-long: $(READY)
	$(BIN)/pytest -q -n auto --dist worksteal -m long

lint: $(READY)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

# Builds the manual into build/site, and fails on a broken link or anchor.
docs: $(READY)
	$(BIN)/zensical build --clean --strict

# Fails unless the tick's own tests take every one of its branches.
coverage: $(READY)
	$(BIN)/pytest -q -n auto tests/runtime/loop --ignore=tests/runtime/loop/test_properties.py --cov=spinal --cov-branch --cov-report=
	$(BIN)/coverage report -m --fail-under=100

mutate: $(READY)
	$(BIN)/python tools/mutate.py

# For a kernel without CAN. The emulated processor differs from this one, so kernels are compiled for any.
socketcan: $(READY)
	XDG_CACHE_HOME=$(HOME)/.cache NUMBA_CPU_NAME=generic $(BIN)/python -m tests.compile_kernels
	VCAN_GUEST_CACHE=$(HOME)/.cache/vcan-guest VCAN_GUEST_CORES=2 VCAN_GUEST_TIMEOUT=900 ../shared/tools/vcan-guest \
		env NUMBA_CPU_NAME=generic $(BIN)/pytest -q tests/faults/test_socketcan.py $(ARGS)

# Under qemu-user: the demo, then the tests of sockets, codecs and safety logic. It cannot show memory order.
aarch64: $(AARCH64)/bin/python
	$< -m spinal demo --lockstep --duration 2 --record $(AARCH64)/demo.mcap </dev/null
	$< -m pytest -q -p tests.support.under_qemu -m "not slow" $(ARGS) \
		tests/common/test_fences.py tests/common/test_processes.py tests/drivers/links/test_transports.py \
		tests/drivers/links/unitree/test_vectors.py tests/drivers/links/unitree/test_over_dds.py \
		tests/drivers/links/adapters/test_line_protocols.py tests/stored/test_format2_unitree.py \
		tests/drivers/test_vectors.py tests/drivers/test_damiao.py tests/drivers/test_hipnuc.py \
		tests/runtime/loop/test_properties.py tests/runtime/loop/test_torque.py tests/runtime/loop/test_checks.py \
		tests/faults/test_drives.py tests/drivers/test_any_imu.py

$(AARCH64)/bin/python: pyproject.toml tools/aarch64_python.sh
	tools/aarch64_python.sh $(AARCH64) $(PYTHON)

# Gazebo discovers by multicast, so the tests get a network that has only loopback.
gazebo: $(READY) $(GAZEBO)/bin/gz
	GAZEBO_PYTHON=$(GAZEBO)/bin/python GZ_IP=127.0.0.1 unshare --net $(AS_ROOT) sh -c \
		'ip link set lo up && exec $(BIN)/pytest -q -rP tests/drivers/links/ros2/test_gazebo.py $(ARGS)'

$(GAZEBO)/bin/gz:
	micromamba create --yes --prefix $(GAZEBO) --override-channels --channel conda-forge \
		python=3.11 gz-sim-python=10.1 gz-math-python

bench: $(READY)
	$(BIN)/python -m benchmarks $(if $(JSON),--json "$(JSON)") $(ONLY)

soak: $(READY)
	$(BIN)/python -m benchmarks $(if $(JSON),--json "$(JSON)") soak

.venv/runs: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable .
	touch $@

$(READY): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@ .venv/runs
