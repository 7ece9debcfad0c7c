# A thin layer over CMake. PREFIX, DESTDIR, CC, CMAKE_FLAGS, WERROR=ON and SECONDS may be set.
#
#   build      build/pirun and the libraries       lint      formatting, #includes and the other linters
#   demo       build, and run a bundled policy     format    rewrite the sources in the project's style
#   test       all tests, also under sanitizers    fuzz      run each fuzz target (or ONLY=npy) for SECONDS
#   test-full  the same, with whole sweeps         install   into PREFIX, by default /usr/local
#   test-gpu   conformance and the full-size benchmarks on real GPUs; GPU_FLAGS=--help lists its choices
#   wheels     the source archive and the Python wheels, in dist/; on Linux this needs micromamba
#   archive    the program with its libraries and the GPU check, in dist/
#   dist       both of those
#
# test-lerobot, test-fleet and test-dist download LeRobot, Ray and a Debian system, so `make test` leaves them out.

SECONDS = 60
PYTHON = build/venv/bin/python
TOOLS = build/venv/installed
PYTEST = OPENBLAS_NUM_THREADS=1 tests/isolated $(PYTHON) -m pytest -q -n auto
CTEST = ctest --output-on-failure --no-tests=error --timeout 900 -j $(shell getconf _NPROCESSORS_ONLN)

# $(call configure,FOLDER,FLAGS). A folder that exists keeps its generator.
configure = cmake -S . -B $(1) $(if $(wildcard $(1)/CMakeCache.txt),,-G Ninja) --log-level=WARNING \
	$(if $(WERROR),-DPIRUN_WERROR=$(WERROR)) $(2) $(CMAKE_FLAGS)

.NOTPARALLEL:
.PHONY: build demo install dist archive wheels clean lint format fuzz test test-full test-native test-address \
	test-threads test-fuzz test-cross test-gpu test-dist test-lerobot test-fleet build-tests build-address test-packages

build:
	@scripts/install-packages build
	$(call configure,build)
	cmake --build build --target products

demo: build
	build/pirun demo --animation build/demo.gif

install: build
	cmake --install build $(if $(PREFIX),--prefix "$(PREFIX)")

dist: archive wheels

archive: build
	@scripts/install-packages archive
	scripts/make-archive build dist

wheels:
	@scripts/install-packages build python
	python3 -m venv build/venv-dist
	build/venv-dist/bin/python -m pip install -q -r scripts/dist-requirements.txt
	build/venv-dist/bin/python scripts/make_wheels.py dist

clean:
	rm -rf build dist

test: test-native test-address test-fuzz test-threads test-cross

test-full:
	PIRUN_TEST_FULL=1 $(MAKE) test-native test-cross
	$(MAKE) EVERY=1 test-address test-fuzz test-threads

test-native: build-tests $(TOOLS)
	scripts/get-onnxruntime-header
	cd build && $(CTEST)
	$(PYTEST)

test-address: build-address $(TOOLS)
	cd build/address && $(CTEST)
	PIRUN=build/address/pirun PIRUN_TEST_EVERY=$(EVERY) $(PYTEST)
EVERY = 7

test-fuzz: build-address
	tests/fuzz/run build/address 3

test-threads: test-packages
	$(call configure,build/threads,-DPIRUN_TESTS=ON -DPIRUN_SANITIZE=thread)
	cmake --build build/threads --target thread_tests
	cd build/threads && $(CTEST) -R thread

test-cross: test-packages
	tests/cross/run

# With NumPy in the system's Python, it needs no network.
has_numpy = $(and $(filter test-gpu,$(MAKECMDGOALS)),$(shell python3 -c 'import numpy; print(1)' 2>/dev/null))
test-gpu: build $(if $(has_numpy),,$(TOOLS))
	$(if $(has_numpy),python3,$(PYTHON)) tests/gpu/run.py --results build/test-gpu.txt $(GPU_FLAGS)

test-dist: dist
	@scripts/install-packages test-dist
	tests/dist/run dist $(GPU_FLAGS)

# LEROBOT_PYTHON is 3.12 or later. If it has LeRobot or PyTorch already, that copy is used.
LEROBOT_PYTHON = python3
test-lerobot: build
	$(LEROBOT_PYTHON) -m venv --system-site-packages build/venv-lerobot
	$(LEROBOT) -m pip install -q -r python/lerobot-plugin/test-requirements.txt
	$(LEROBOT) -m pip install -q --no-deps -r tests/requirements-no-deps.txt ./python/lerobot-plugin
	$(offline) tests/isolated $(LEROBOT) -m pytest -q tests/cli/test_lerobot_plugin*.py tests/cli/test_lerobot_train.py
LEROBOT = build/venv-lerobot/bin/python

# Runs a command in a network of its own. Where the system forbids that, the tests that use Zenoh are skipped.
LOOPBACK_ONLY = unshare -rn sh -c 'PATH=$$PATH:/usr/sbin:/sbin ip link set lo up && exec "$$@"' sh
offline = $(if $(shell $(LOOPBACK_ONLY) echo works 2>/dev/null),$(LOOPBACK_ONLY))

test-fleet: build
	$(call extra_tools,python3,ray,'ray[serve]==2.61.0' psutil)
	$(offline) tests/isolated build/venv-ray/bin/python -m pytest -q tests/cli/test_fleet.py

# $(call extra_tools,PYTHON,NAME,PACKAGES)
extra_tools = $(1) -m venv --system-site-packages build/venv-$(2) && \
	build/venv-$(2)/bin/python -m pip install -q -r tests/requirements.txt $(3) && \
	build/venv-$(2)/bin/python -m pip install -q --no-deps -r tests/requirements-no-deps.txt

fuzz: build-address
	tests/fuzz/run build/address $(SECONDS) $(ONLY)

lint: $(TOOLS)
	@scripts/install-packages build test lint
	$(call configure,build,-DPIRUN_TESTS=ON)
	scripts/lint

format: $(TOOLS)
	@scripts/install-packages lint
	scripts/lint --fix

build-tests: test-packages
	$(call configure,build,-DPIRUN_TESTS=ON)
	cmake --build build

# One build gives the second compiler, ASan with UBSan, and the fuzzers.
build-address: test-packages
	CC="$$(scripts/find-clang)" $(call configure,build/address,-DPIRUN_TESTS=ON -DPIRUN_FUZZ=ON $(ADDRESS))
	cmake --build build/address
ADDRESS = -DPIRUN_SANITIZE=address,undefined

test-packages:
	@scripts/install-packages build python test archive

# examples/run_onnx.py is tested with this version too, beside the older one in requirements.txt.
NEWEST_TOKENIZERS = tokenizers==1.0.1
$(TOOLS): tests/requirements.txt tests/requirements-no-deps.txt | test-packages
	python3 -m venv build/venv
	$(PYTHON) -m pip install -q -r tests/requirements.txt
	$(PYTHON) -m pip install -q --no-deps -r tests/requirements-no-deps.txt
	$(PYTHON) -m pip install -q --no-deps --upgrade --target build/venv/newest-tokenizers $(NEWEST_TOKENIZERS)
	touch $@
