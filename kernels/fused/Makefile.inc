kernel_sources += \
	kernels/fused/evaluate.c \
	kernels/fused/fusion.c kernels/fused/fusion.h \
	kernels/fused/iterate.c \
	kernels/fused/on-gpu.c kernels/fused/on-gpu.h \
	kernels/fused/scalar-program.c kernels/fused/scalar-program.h \
	kernels/fused/stages.c kernels/fused/stages.h
