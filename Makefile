# Every target sets up what it needs in .venv. All of them share one build of the library, in build/.
PYTHON ?= python3
JOBS ?= $(shell nproc)
# Tests on a GPU time things and fill its memory, so there they take turns.
PYTEST_JOBS ?= $(if $(shell nvidia-smi -L 2>/dev/null),0,$(JOBS))
# A driver cannot load the kernels of a newer major version of NVRTC.
NVRTC ?= $(if $(shell nvidia-smi 2>/dev/null | grep 'CUDA Version: 12'),cu12,cu13)

BIN := $(CURDIR)/.venv/bin
export PATH := $(BIN):$(PATH)
export CMAKE_BUILD_PARALLEL_LEVEL := $(JOBS)

PIP := .venv/bin/python -m pip --disable-pip-version-check --quiet
INSTALL := $(PIP) install --no-build-isolation --editable '.[$(NVRTC)]' \
	-Cbuild-dir=build -Ccmake.define.CMAKE_EXPORT_COMPILE_COMMANDS=ON
# Put before a command. The usual NVRTC compiles what it can, and a newer one does Rubin's kernels.
USUAL_NVRTC = $${TILERY_NVRTC:-$$($(BIN)/python -c 'from tilery._nvrtc import find; print(find())')}
WITH_NVRTC = TILERY_NVRTC="$(USUAL_NVRTC):$(CURDIR)/.venv/rubin/nvidia/cu13/lib/libnvrtc.so.13"
# For commands that mostly run NVRTC, which is quicker with its heap in huge pages.
WITH_HUGE_PAGES := GLIBC_TUNABLES=glibc.malloc.hugetlb=1:glibc.malloc.top_pad=67108864
TIDY := .venv/bin/clang-tidy --quiet
AS_NVRTC := -x cuda --cuda-device-only -nocudainc -nocudalib -Wno-unknown-cuda-version -std=c++20 -Ikernels -Iinclude \
	-include tests/lint/nvrtc.h

CPP_FILES = $(shell find include src kernels python tests examples bench -name '*.h' -o -name '*.cpp' -o -name '*.cu*')
BUILT_FILES = $(filter-out examples/cpp/%,$(filter %.cpp,$(CPP_FILES)))
CUDA_INCLUDE = $(wildcard .venv/lib/python*/site-packages/nvidia/cu13/include)

.PHONY: demo test catalogue lint format clean package package-with-tests
.NOTPARALLEL:

demo: .venv/rubin.installed package
	@if .venv/bin/tilery info | grep '^cuda:0' | grep -qv 'no kernels'; then \
		set -x; .venv/bin/tilery gemm 1024 1024 1024 --a fp16; \
	else \
		echo 'There is no GPU to use, so the Hopper kernel runs in the emulator.'; \
		set -x; .venv/bin/tilery gemm 512 512 512 --device emu:sm_90a; \
	fi
	@echo 'An FP4 GEMM of Rubin, in the emulator. build/rubin_fp4 runs all 24 kinds.'
	@export $(WITH_NVRTC); set -x; .venv/bin/tilery gemm 512 512 512 --a e2m1:ue5m3:1x32 --out fp32 --alpha 0.5 --beta 2 \
		--kernel sm100_pair --tile 256x256 --cluster 2x2 --device emu:sm_107a

test: .venv/test.installed .venv/rubin.installed package-with-tests
	$(WITH_HUGE_PAGES) $(WITH_NVRTC) .venv/bin/ctest --test-dir build --parallel $(JOBS) --output-on-failure --no-tests=error
	$(WITH_NVRTC) OMP_NUM_THREADS=1 .venv/bin/pytest -n $(PYTEST_JOBS) --maxprocesses 8 --dist worksteal

catalogue: .venv/rubin.installed .venv/volta.installed package-with-tests
	$(WITH_NVRTC):$(CURDIR)/.venv/volta/nvidia/cuda_nvrtc/lib/libnvrtc.so.12 TILERY_CACHE=build/catalogue \
		$(WITH_HUGE_PAGES) build/tests/cpp/compile_catalogue --jobs $(JOBS) $(OPTIONS)

lint: .venv/lint.installed package-with-tests
	@echo clang-format; .venv/bin/clang-format --dry-run --Werror $(CPP_FILES)
	.venv/bin/ruff check
	.venv/bin/ruff format --check
	.venv/bin/mypy
	$(TIDY) tests/lint/kernels.cu -- $(AS_NVRTC) --cuda-gpu-arch=sm_90a
	$(TIDY) tests/lint/portable_kernels.cu -- $(AS_NVRTC) --cuda-gpu-arch=sm_70 -DTILERY_TARGET=70
	$(TIDY) tests/lint/portable_kernels.cu -- $(AS_NVRTC) --cuda-gpu-arch=sm_75 -DTILERY_TARGET=75
	$(TIDY) tests/lint/portable_kernels.cu -- $(AS_NVRTC) --cuda-gpu-arch=sm_89 -DTILERY_TARGET=89
	$(TIDY) tests/lint/sm100_kernels.cu -- $(AS_NVRTC) --cuda-gpu-arch=sm_100a -DTILERY_TARGET=100
	$(TIDY) tests/lint/sm120_kernels.cu -- $(AS_NVRTC) --cuda-gpu-arch=sm_120a -DTILERY_TARGET=120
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

# Each in a folder of its own, since PyTorch pins an NVRTC of the same name.
.venv/rubin.installed .venv/volta.installed: .venv/%.installed: pyproject.toml .venv/created
	$(PIP) install --upgrade --target .venv/$* --group $*
	touch $@

# One for each other dependency group in pyproject.toml.
.venv/%.installed: pyproject.toml .venv/created
	$(PIP) install --group $*
	touch $@
