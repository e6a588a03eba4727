kernel_sources += \
	kernels/array/access.h \
	kernels/array/assert.c \
	kernels/array/blocks.c \
	kernels/array/concat.c \
	kernels/array/diagonal.c \
	kernels/array/fill.c \
	kernels/array/gather.c \
	kernels/array/pad.c \
	kernels/array/pad.h \
	kernels/array/partition.c \
	kernels/array/region.c \
	kernels/array/region.h \
	kernels/array/reorder.c \
	kernels/array/rows.c \
	kernels/array/rows.h \
	kernels/array/scatter.c \
	kernels/array/scatter.h \
	kernels/array/shapes.c \
	kernels/array/slice.c \
	kernels/array/strided-copy.c \
	kernels/array/strided-copy.h \
	kernels/array/target.h \
	kernels/array/unique.c \
	kernels/array/where.c
