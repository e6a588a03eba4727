kernel_sources += \
	kernels/nn/adapter.c kernels/nn/adapter.h \
	kernels/nn/lrn.c \
	kernels/nn/softmax.c kernels/nn/softmax.h
loop_sources += kernels/nn/softmax-loops.c kernels/nn/softmax-loop.h
