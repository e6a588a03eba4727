kernel_sources += \
	kernels/lookup/bucketize.c \
	kernels/lookup/buckets.c kernels/lookup/buckets.h \
	kernels/lookup/remap-matrix.c \
	kernels/lookup/table-ops.c \
	kernels/lookup/table.c kernels/lookup/table.h \
	kernels/lookup/vocabulary.c
