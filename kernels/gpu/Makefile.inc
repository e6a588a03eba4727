kernel_sources += \
	kernels/gpu/backend.h
