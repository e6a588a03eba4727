kernel_sources += \
	kernels/summary/histogram.c \
	kernels/summary/image.c \
	kernels/summary/summary.c kernels/summary/summary.h
kernel_libs += -lpng
