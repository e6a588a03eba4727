kernel_sources += \
	kernels/state/queue-ops.c \
	kernels/state/queue.c kernels/state/queue.h \
	kernels/state/variable-ops.c \
	kernels/state/variable.c kernels/state/variable.h
