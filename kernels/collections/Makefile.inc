kernel_sources += \
	kernels/collections/arithmetic.c kernels/collections/arithmetic.h \
	kernels/collections/items.c kernels/collections/items.h \
	kernels/collections/join.c kernels/collections/join.h \
	kernels/collections/list-bulk-ops.c \
	kernels/collections/list-ops.c \
	kernels/collections/list.c kernels/collections/list.h \
	kernels/collections/map.c kernels/collections/map.h \
	kernels/collections/optional-ops.c \
	kernels/collections/stack-ops.c \
	kernels/collections/tensor-array-ops.c \
	kernels/collections/tensor-array.c kernels/collections/tensor-array.h \
	kernels/collections/variant-proto.c kernels/collections/variant-proto.h \
	kernels/collections/variant.c kernels/collections/variant.h
