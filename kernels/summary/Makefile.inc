kernel_sources += \
	kernels/summary/audio.c \
	kernels/summary/histogram.c \
	kernels/summary/image.c \
	kernels/summary/summary.c kernels/summary/summary.h \
	kernels/summary/writer.c kernels/summary/writer.h
kernel_libs += -lpng
