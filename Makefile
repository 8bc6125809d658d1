# Each target makes a virtual environment of its own under .venvs/, and installs a wheel into it.

PYTHON ?= python3
FUZZ_SECONDS ?= 60
CLANG ?= clang++
FUZZ_FLAGS := -std=c++17 -g -O1 -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all \
	-DFUZZING_BUILD_MODE_UNSAFE_FOR_PRODUCTION -DFEEDLINE_LIBJPEG_TURBO -ffp-contract=off
SOAK_SECONDS ?= 600
# GCC, because Python must preload the runtime, and that of clang 14 crashes if it is preloaded.
TSAN_CXX ?= g++
TSAN_TESTS ?= stress/races.py $(patsubst %,tests/%.py,checkpoint/test_checkpoints \
	engine/test_lifecycle image/test_image_pipelines formats/test_writing ops/test_interleave \
	lanes/test_shares readers/test_reading_ahead runtime/test_threads)
# Between them, these use every required dependency.
LOWEST_TESTS ?= $(patsubst %,tests/%.py,checkpoint/test_checkpoints cli/test_cli \
	executors/test_executors formats/test_json io/test_codecs io/test_names \
	ops/test_cache_by_index readers/test_remote serialization/test_iterator_files spec/test_specs)

SOURCES := $(shell find src -type f -not -name '*.pyc' -not -name '*.so') CMakeLists.txt pyproject.toml
CPP_FILES := $(shell find src/kernels fuzz -name '*.cpp' -o -name '*.h')
KERNELS := $(filter-out src/kernels/python%,$(wildcard src/kernels/*/*.cpp))
FUZZERS := $(patsubst fuzz/%.cpp,%,$(wildcard fuzz/*.cpp))

.PHONY: test test-all test-lowest lint format docs demo bench fuzz fixtures check-wheel check-git clean
.SECONDARY:

test: .venvs/test/installed
	.venvs/test/bin/python -m pytest -n auto --maxprocesses 8 --ignore tests/live -m "not slow" $(ARGS)

test-all: .venvs/all/installed
	.venvs/all/bin/python -m pytest $(ARGS)

test-lowest: .venvs/lowest/installed
	.venvs/lowest/bin/python -m pytest -n auto --maxprocesses 8 $(LOWEST_TESTS) $(ARGS)

lint: .venvs/lint/ready
	.venvs/lint/bin/ruff check .
	.venvs/lint/bin/ruff format --check .
	.venvs/lint/bin/mypy
	.venvs/lint/bin/clang-format --dry-run --Werror $(CPP_FILES)

format: .venvs/lint/ready
	.venvs/lint/bin/ruff format .
	.venvs/lint/bin/clang-format -i $(CPP_FILES)

docs: .venvs/docs/ready
	.venvs/docs/bin/python scripts/stage_docs.py
	.venvs/docs/bin/zensical build --strict --clean

check-wheel: build/wheel/built
	$(PYTHON) scripts/check_install.py build/wheel/*.whl

check-git:
	$(PYTHON) scripts/check_install.py git+file://$(CURDIR)

demo: .venvs/demo/installed
	.venvs/demo/bin/python examples/images.py

bench: .venvs/bench/installed
	.venvs/bench/bin/python benchmarks/run.py $(ARGS)

fixtures: .venvs/all/installed
	.venvs/all/bin/python scripts/write_fixtures.py

fuzz: $(addprefix fuzz-,$(FUZZERS))

fuzz-%: build/fuzz/%
	mkdir -p $<-corpus
	$< -max_total_time=$(FUZZ_SECONDS) -max_len=4096 -timeout=10 -malloc_limit_mb=256 \
		-artifact_prefix=$<- $<-corpus tests/fixtures

build/fuzz/%: build/fuzz/fuzz/%.o $(KERNELS:%.cpp=build/fuzz/%.o)
	$(CLANG) $(FUZZ_FLAGS) $^ -ljpeg -o $@

build/fuzz/%.o: %.cpp $(filter %.h,$(CPP_FILES))
	@command -v $(CLANG) >/dev/null || { echo "needs clang; on Debian: apt install clang libclang-rt-14-dev libjpeg-dev"; exit 1; }
	mkdir -p $(@D)
	$(CLANG) $(FUZZ_FLAGS) -Isrc/kernels -c $< -o $@

.PHONY: soak scale tsan

soak: .venvs/test/installed
	PYTHONPATH=tests/support .venvs/test/bin/python stress/soak.py --seconds $(SOAK_SECONDS) $(ARGS)

scale: .venvs/test/installed
	PYTHONPATH=tests/support .venvs/test/bin/python stress/scale.py $(ARGS)

tsan: build/tsan/installed
	PYTHONPATH=build/tsan .venvs/test/bin/python stress/tsan.py \
		$$($(TSAN_CXX) -print-file-name=libtsan.so) $(TSAN_TESTS) $(ARGS)

build/tsan/installed: .venvs/test/ready $(SOURCES)
	rm -rf $(@D)
	CXX=$(TSAN_CXX) CXXFLAGS=-fsanitize=thread .venvs/test/bin/python -m pip install --quiet \
		-C cmake.build-type=RelWithDebInfo --target $(@D) .
	touch $@

clean:
	rm -rf .venvs build

# The environment gets the dependency group of its own name, from pyproject.toml. Compiling all of
# TensorFlow and torch ahead takes minutes, and Python caches what it imports.
.venvs/%/ready: pyproject.toml
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet 'pip>=25.1'
	$(@D)/bin/python -m pip install --quiet --no-compile --group $*
	touch $@

# The test group, around the lowest versions of the required dependencies. Both go to pip at once, so
# that it picks releases of s3fs and gcsfs that accept the old fsspec.
.venvs/lowest/ready: pyproject.toml scripts/lowest_versions.py
	$(PYTHON) -m venv --clear $(@D)
	$(@D)/bin/python scripts/lowest_versions.py > $(@D)/pins.txt
	$(@D)/bin/python -m pip install --quiet 'pip>=25.1'
	$(@D)/bin/python -m pip install --quiet --no-compile -r $(@D)/pins.txt --group test
	touch $@

.venvs/%/installed: .venvs/%/ready build/wheel/built
	$(@D)/bin/python -m pip install --quiet --force-reinstall --no-deps build/wheel/*.whl
	$(@D)/bin/python -m pip install --quiet build/wheel/*.whl
	touch $@

# An sdist, and the wheel from that, so the tests notice a file that the sdist lacks.
build/wheel/built: $(SOURCES) .venvs/build/ready
	rm -rf $(@D)
	.venvs/build/bin/python -m build --outdir $(@D) .
	touch $@
