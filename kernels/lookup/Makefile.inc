kernel_sources += \
	kernels/lookup/buckets.c kernels/lookup/buckets.h \
	kernels/lookup/table-ops.c \
	kernels/lookup/table.c kernels/lookup/table.h \
	kernels/lookup/vocabulary.c
