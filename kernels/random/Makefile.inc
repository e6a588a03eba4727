kernel_sources += \
	kernels/random/candidates.c \
	kernels/random/choose.c \
	kernels/random/classes.c kernels/random/classes.h \
	kernels/random/distributions.c \
	kernels/random/index-shuffle.c \
	kernels/random/parameterized.c \
	kernels/random/rejection.c kernels/random/rejection.h \
	kernels/random/sampler.h \
	kernels/random/stream.c \
	kernels/random/stream.h \
	kernels/random/values.h
loop_sources += kernels/random/stream-loops.c
