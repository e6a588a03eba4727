kernel_sources += \
	kernels/dnn/batch-norm.c \
	kernels/dnn/channelwise.c kernels/dnn/channelwise.h \
	kernels/dnn/convolution-onednn.c \
	kernels/dnn/convolution-patches.c \
	kernels/dnn/convolution-winograd.c \
	kernels/dnn/convolution.c kernels/dnn/convolution.h \
	kernels/dnn/einsum.c \
	kernels/dnn/epilogue.c kernels/dnn/epilogue.h \
	kernels/dnn/fractional-pool.c \
	kernels/dnn/gemm.c kernels/dnn/gemm.h \
	kernels/dnn/matmul.c kernels/dnn/matmul.h \
	kernels/dnn/pool.c kernels/dnn/pool.h \
	kernels/dnn/primitive.c kernels/dnn/primitive.h \
	kernels/dnn/recurrent.c kernels/dnn/recurrent.h \
	kernels/dnn/window.c kernels/dnn/window.h
loop_sources += kernels/dnn/loops.c kernels/dnn/loops.h kernels/dnn/gemm-loop.h kernels/dnn/pool-loop.h \
	kernels/dnn/channelwise-loop.h kernels/dnn/recurrent-loops.c kernels/dnn/gemm-tiles.c \
	kernels/dnn/winograd-loops.c kernels/dnn/winograd-loops.h
kernel_libs += -ldnnl -lblis
