kernel_sources += \
	kernels/reduce/arg-extreme.c \
	kernels/reduce/bincount.c \
	kernels/reduce/fold-axes.c kernels/reduce/fold-axes.h \
	kernels/reduce/fold-rows.h \
	kernels/reduce/fold-segments.c kernels/reduce/fold-segments.h \
	kernels/reduce/fold.c kernels/reduce/fold.h \
	kernels/reduce/keys.c kernels/reduce/keys.h \
	kernels/reduce/loops.h \
	kernels/reduce/reduce.c \
	kernels/reduce/scan.c \
	kernels/reduce/search.c \
	kernels/reduce/segment.c \
	kernels/reduce/top-k.c
loop_sources += \
	kernels/reduce/reduce-loops.c
