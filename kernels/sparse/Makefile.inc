kernel_sources += \
	kernels/sparse/arithmetic.c \
	kernels/sparse/batch.c kernels/sparse/batch.h \
	kernels/sparse/count.c \
	kernels/sparse/fill-rows.c \
	kernels/sparse/groups.c kernels/sparse/groups.h \
	kernels/sparse/layout.c \
	kernels/sparse/matmul.c \
	kernels/sparse/reduce.c \
	kernels/sparse/serialize.c \
	kernels/sparse/sets.c \
	kernels/sparse/sparse.c kernels/sparse/sparse.h \
	kernels/sparse/tensors-map.c
loop_sources += kernels/sparse/matmul-loops.c kernels/sparse/matmul.h
