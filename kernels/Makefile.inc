# Op tables register themselves, so these are linked as objects: from an archive the linker would leave them out.
kernel_sources = \
	kernels/basic-ops.c \
	kernels/block.c kernels/block.h \
	kernels/float8.h \
	kernels/for-op.c \
	kernels/function.c kernels/function.h \
	kernels/half.h \
	kernels/isa.c kernels/isa.h \
	kernels/kernel.c kernels/kernel.h \
	kernels/object.c kernels/object.h \
	kernels/op-node.c kernels/op-node.h \
	kernels/op.c kernels/op.h \
	kernels/parallel.c kernels/parallel.h \
	kernels/resource.c kernels/resource.h \
	kernels/shape.c kernels/shape.h \
	kernels/signature.c kernels/signature.h \
	kernels/strand.c kernels/strand.h \
	kernels/team.c kernels/team.h \
	kernels/tensor-proto.c kernels/tensor-proto.h \
	kernels/tensor.c kernels/tensor.h
# Compiled once for each instruction set; see isa.h.
loop_sources =
kernel_libs = -lm

include kernels/array/Makefile.inc
include kernels/collections/Makefile.inc
include kernels/data/Makefile.inc
include kernels/dnn/Makefile.inc
include kernels/fused/Makefile.inc
include kernels/gpu/Makefile.inc
include kernels/image/Makefile.inc
include kernels/io/Makefile.inc
include kernels/lookup/Makefile.inc
include kernels/math/Makefile.inc
include kernels/nn/Makefile.inc
include kernels/parse/Makefile.inc
include kernels/ragged/Makefile.inc
include kernels/random/Makefile.inc
include kernels/reduce/Makefile.inc
include kernels/sparse/Makefile.inc
include kernels/state/Makefile.inc
include kernels/strings/Makefile.inc
include kernels/summary/Makefile.inc
include kernels/train/Makefile.inc

loop_cflags = $(AM_CFLAGS) -ftree-vectorize -fvect-cost-model=dynamic

loop_archives = libloops-baseline.a
libloops_baseline_a_SOURCES = $(loop_sources)
libloops_baseline_a_CFLAGS = $(loop_cflags) -DISA_SUFFIX=baseline
if X86_64
loop_archives += libloops-avx2.a libloops-avx512.a
libloops_avx2_a_SOURCES = $(loop_sources)
libloops_avx2_a_CFLAGS = $(loop_cflags) -DISA_SUFFIX=avx2 -march=x86-64-v3
libloops_avx512_a_SOURCES = $(loop_sources)
libloops_avx512_a_CFLAGS = $(loop_cflags) -DISA_SUFFIX=avx512 -march=x86-64-v4
endif
noinst_LIBRARIES += $(loop_archives)
