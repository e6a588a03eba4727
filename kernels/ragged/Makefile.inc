kernel_sources += \
	kernels/ragged/convert.c \
	kernels/ragged/ragged.c kernels/ragged/ragged.h \
	kernels/ragged/range.c \
	kernels/ragged/variant-ops.c
