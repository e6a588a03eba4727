kernel_sources += \
	kernels/train/optimizer-formulas.h \
	kernels/train/optimizer-loop.h \
	kernels/train/optimizer-loops.h \
	kernels/train/optimizer.c \
	kernels/train/optimizers.h \
	kernels/train/update.c
loop_sources += kernels/train/optimizer-loops.c
