kernel_sources += \
	kernels/math/elements.c kernels/math/elements.h \
	kernels/math/formula-loop.h \
	kernels/math/formula-loops-plain.c \
	kernels/math/formulas.h \
	kernels/math/loops.h \
	kernels/math/scalar.h \
	kernels/math/vector-math.h
loop_sources += \
	kernels/math/formula-loops.c \
	kernels/math/move-loops.c
