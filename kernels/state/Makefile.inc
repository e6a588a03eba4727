kernel_sources += \
	kernels/state/variable.c kernels/state/variable.h
