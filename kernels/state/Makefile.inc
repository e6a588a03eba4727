kernel_sources += \
	kernels/state/accumulator-ops.c \
	kernels/state/accumulator.c kernels/state/accumulator.h \
	kernels/state/barrier.c \
	kernels/state/handle-ref.c kernels/state/handle-ref.h \
	kernels/state/mutex.c \
	kernels/state/queue-batch.c \
	kernels/state/queue-node.c kernels/state/queue-node.h \
	kernels/state/queue-ops.c \
	kernels/state/queue-order.c \
	kernels/state/queue.c kernels/state/queue.h \
	kernels/state/session-tensors.c \
	kernels/state/sparse-sum.c \
	kernels/state/staging.c \
	kernels/state/variable-ops.c \
	kernels/state/variable.c kernels/state/variable.h \
	kernels/state/waitable.c kernels/state/waitable.h
