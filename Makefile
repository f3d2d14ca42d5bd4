# Every target sets up what it needs in .venv. All of them share one build of the library, in build/.
PYTHON ?= python3
JOBS ?= $(shell nproc)
# A driver cannot load the kernels of a newer major version of NVRTC.
NVRTC ?= $(if $(shell nvidia-smi 2>/dev/null | grep 'CUDA Version: 12'),cu12,cu13)

BIN := $(CURDIR)/.venv/bin
export PATH := $(BIN):$(PATH)
export CMAKE_BUILD_PARALLEL_LEVEL := $(JOBS)

PIP := .venv/bin/python -m pip --disable-pip-version-check --quiet
INSTALL := $(PIP) install --no-build-isolation --editable '.[$(NVRTC)]' \
	-Cbuild-dir=build -Ccmake.define.CMAKE_EXPORT_COMPILE_COMMANDS=ON
TIDY := .venv/bin/clang-tidy --quiet
AS_NVRTC := -x cuda --cuda-device-only -nocudainc -nocudalib -Wno-unknown-cuda-version -std=c++20 -Ikernels -Iinclude \
	-include tests/lint/nvrtc.h

CPP_FILES = $(shell find include src kernels python tests examples bench -name '*.h' -o -name '*.cpp' -o -name '*.cu*')
BUILT_FILES = $(filter-out examples/%,$(filter %.cpp,$(CPP_FILES)))
CUDA_INCLUDE = $(wildcard .venv/lib/python*/site-packages/nvidia/cu13/include)

.PHONY: demo test lint format clean package package-with-tests
.NOTPARALLEL:

demo: package
	@if .venv/bin/tilery info | grep '^cuda:0' | grep -qv 'no kernels'; then \
		set -x; .venv/bin/tilery gemm 1024 1024 1024 --a fp16; \
	else \
		echo 'There is no GPU to use, so the Hopper kernel runs in the emulator.'; \
		set -x; .venv/bin/tilery gemm 512 512 512 --device emu:sm_90a; \
	fi

test: .venv/test.installed package-with-tests
	TILERY_NVRTC="$${TILERY_NVRTC:-$$(.venv/bin/python -c 'from tilery._nvrtc import find; print(find())')}" \
		.venv/bin/ctest --test-dir build --parallel $(JOBS) --output-on-failure --no-tests=error
	.venv/bin/pytest

lint: .venv/lint.installed package-with-tests
	@echo clang-format; .venv/bin/clang-format --dry-run --Werror $(CPP_FILES)
	.venv/bin/ruff check
	.venv/bin/ruff format --check
	.venv/bin/mypy
	$(TIDY) tests/lint/kernels.cu -- $(AS_NVRTC) --cuda-gpu-arch=sm_90a
	$(TIDY) tests/lint/portable_kernels.cu -- $(AS_NVRTC) --cuda-gpu-arch=sm_70 -DTILERY_TARGET=70
	$(TIDY) tests/lint/portable_kernels.cu -- $(AS_NVRTC) --cuda-gpu-arch=sm_75 -DTILERY_TARGET=75
	$(TIDY) tests/lint/portable_kernels.cu -- $(AS_NVRTC) --cuda-gpu-arch=sm_89 -DTILERY_TARGET=89
	$(TIDY) examples/cpp/*.cpp -- -std=c++20 -Iinclude -DHAVE_CUDA_RUNTIME -isystem $(CUDA_INCLUDE)
	$(TIDY) examples/cuda/*.cu -- -x cuda --cuda-host-only -nocudainc -nocudalib -Wno-unknown-cuda-version -std=c++20 \
		-Iinclude -isystem $(CUDA_INCLUDE) -include tests/lint/nvcc.h
	@echo clang-tidy; echo $(BUILT_FILES) | xargs -n 1 -P $(JOBS) $(TIDY) -p build

format: .venv/lint.installed
	@.venv/bin/clang-format -i $(CPP_FILES)
	.venv/bin/ruff check --select I --fix
	.venv/bin/ruff format

clean:
	rm -rf build dist .venv

package: .venv/build.installed
	@echo 'Building Tilery. The first time takes a few minutes.'
	$(INSTALL) -Ccmake.define.TILERY_TESTS=OFF

package-with-tests: .venv/build.installed
	@echo 'Building Tilery and its tests. The first time takes several minutes.'
	$(INSTALL) -Ccmake.define.TILERY_TESTS=ON

.venv/created:
	$(PYTHON) -m venv .venv
	$(PIP) install 'pip>=25.1'
	touch $@

# One for each dependency group in pyproject.toml.
.venv/%.installed: pyproject.toml .venv/created
	$(PIP) install --group $*
	touch $@
