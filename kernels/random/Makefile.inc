kernel_sources += \
	kernels/random/choose.c \
	kernels/random/distributions.c \
	kernels/random/stream.c \
	kernels/random/stream.h
loop_sources += kernels/random/stream-loops.c
