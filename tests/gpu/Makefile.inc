EXTRA_DIST += tests/gpu/check $(wildcard $(addprefix $(srcdir)/,bench/gpu/*.py tests/gpu/*.py tests/gpu/simulated/*.py))

if CUDA
noinst_LIBRARIES += tests/gpu/libsimulated.a
tests_gpu_libsimulated_a_SOURCES = \
	tests/gpu/simulated/blas.c \
	tests/gpu/simulated/builtins.cuh \
	tests/gpu/simulated/dnn-convolution.c \
	tests/gpu/simulated/dnn-descriptors.c tests/gpu/simulated/dnn-descriptors.h \
	tests/gpu/simulated/dnn-normalisation.c \
	tests/gpu/simulated/dnn-pooling.c \
	tests/gpu/simulated/dnn.c tests/gpu/simulated/dnn.h \
	tests/gpu/simulated/grid.c tests/gpu/simulated/grid.h \
	tests/gpu/simulated/kernel-entry.h \
	tests/gpu/simulated/kernels.c \
	tests/gpu/simulated/memory.c tests/gpu/simulated/memory.h \
	tests/gpu/simulated/nccl.c \
	tests/gpu/simulated/numbers.h \
	tests/gpu/simulated/nvrtc.c \
	tests/gpu/simulated/simulator.c tests/gpu/simulated/simulator.h \
	tests/gpu/simulated/streams.c tests/gpu/simulated/streams.h
tests_gpu_libsimulated_a_CFLAGS = $(cuda_cflags)
# The assembler includes these, which the compiler's list of dependencies misses.
tests/gpu/simulated/libsimulated_a-nvrtc.$(OBJEXT): tests/gpu/simulated/builtins.cuh tests/gpu/simulated/kernel-entry.h
simulated_libs = libcuda-module.a tests/gpu/libsimulated.a $(BASE_LIBS) -lm

noinst_PROGRAMS += tests/gpu/simulated.so
tests_gpu_simulated_so_SOURCES =
# Its stand-ins must not be mistaken for the real NVRTC's functions, nor those for them.
tests_gpu_simulated_so_LDFLAGS = $(cuda_module_ldflags) -Wl,-Bsymbolic
tests_gpu_simulated_so_LDADD = $(simulated_libs)

check_PROGRAMS += tests/gpu/test-module
tests_gpu_test_module_SOURCES = tests/gpu/test-module.c
tests_gpu_test_module_CFLAGS = $(AM_CFLAGS) $(CUDA_CFLAGS)
tests_gpu_test_module_LDADD = $(simulated_libs) $(CHECK_LIBS)

check_PROGRAMS += tests/gpu/test-libraries
tests_gpu_test_libraries_SOURCES = tests/gpu/test-libraries.c
tests_gpu_test_libraries_CFLAGS = $(AM_CFLAGS) $(CUDA_CFLAGS)
tests_gpu_test_libraries_LDADD = libcuda-module.a $(CUDA_LIBS) $(BASE_LIBS) $(CHECK_LIBS)
endif

# ./bootstrap check makes the virtual environment.
gpu-kit: flowd flowctl flowd-cuda.so
	cd $(srcdir) && FLOWD_BUILD_DIR=$(abs_builddir) PYTHONPATH=tests/interop \
		$(abs_builddir)/venv/bin/python -m tests.gpu.make_kit

clean-local:
	rm -rf gpu-kit tests/gpu/cache
.PHONY: gpu-kit
