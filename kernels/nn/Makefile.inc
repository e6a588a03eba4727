kernel_sources += \
	kernels/nn/adapter.c kernels/nn/adapter.h \
	kernels/nn/ctc-decode.c \
	kernels/nn/ctc-loss.c kernels/nn/ctc.h \
	kernels/nn/data-format.c \
	kernels/nn/isotonic.c \
	kernels/nn/lrn.c \
	kernels/nn/softmax.c kernels/nn/softmax.h
loop_sources += kernels/nn/softmax-loops.c kernels/nn/softmax-loop.h
