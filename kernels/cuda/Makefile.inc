if CUDA
cuda_module_sources = \
	common/dtype.c common/status.c \
	kernels/cuda/clique.c kernels/cuda/clique.h \
	kernels/cuda/compile.c kernels/cuda/compile.h \
	kernels/cuda/context.c kernels/cuda/context.h \
	kernels/cuda/convolution.c \
	kernels/cuda/dnn.c kernels/cuda/dnn.h \
	kernels/cuda/library.c kernels/cuda/library.h \
	kernels/cuda/module.c \
	kernels/cuda/normalisation.c \
	kernels/cuda/pooling.c \
	kernels/cuda/product.c \
	kernels/cuda/replay.c kernels/cuda/replay.h \
	kernels/cuda/transfer.c kernels/cuda/transfer.h \
	kernels/cuda/trial.c kernels/cuda/trial.h
cuda_cflags = $(AM_CFLAGS) $(CUDA_CFLAGS) -fPIC -fvisibility=hidden

# One set of objects serves the module and the simulated device.
noinst_LIBRARIES += libcuda-module.a
libcuda_module_a_SOURCES = $(cuda_module_sources)
libcuda_module_a_CFLAGS = $(cuda_cflags)
cuda_module_ldflags = $(AM_LDFLAGS) -shared -Wl,--undefined=flowd_gpu_backend

# Automake knows shared objects only through libtool, which nothing else here needs.
moduledir = $(pkglibdir)
module_PROGRAMS = flowd-cuda.so
flowd_cuda_so_SOURCES =
flowd_cuda_so_LDFLAGS = $(cuda_module_ldflags)
flowd_cuda_so_LDADD = libcuda-module.a $(CUDA_LIBS) $(BASE_LIBS)

tidy-kernels/cuda/% tidy-tests/gpu/%: tidy_flags = $(CUDA_CFLAGS)
endif
