kernel_sources += \
	kernels/fused/evaluate.c \
	kernels/fused/fusion.c kernels/fused/fusion.h
