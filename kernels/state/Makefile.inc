kernel_sources += \
	kernels/state/accumulator-ops.c \
	kernels/state/accumulator.c kernels/state/accumulator.h \
	kernels/state/queue-batch.c \
	kernels/state/queue-ops.c \
	kernels/state/queue.c kernels/state/queue.h \
	kernels/state/sparse-sum.c \
	kernels/state/variable-ops.c \
	kernels/state/variable.c kernels/state/variable.h
