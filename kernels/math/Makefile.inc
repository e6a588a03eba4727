kernel_sources += \
	kernels/math/activation.c \
	kernels/math/add-n.c \
	kernels/math/binary.c \
	kernels/math/cast.c \
	kernels/math/check-numerics.c \
	kernels/math/cross.c \
	kernels/math/elements.c kernels/math/elements.h \
	kernels/math/elementwise.c kernels/math/elementwise.h \
	kernels/math/formula-loop.h \
	kernels/math/formula-loops-plain.c \
	kernels/math/formula-op.c kernels/math/formula-op.h \
	kernels/math/formulas.h \
	kernels/math/loops.h \
	kernels/math/piecewise.c kernels/math/piecewise.h \
	kernels/math/qr.c \
	kernels/math/scalar.h \
	kernels/math/select.c \
	kernels/math/special-functions.c kernels/math/special-functions.h \
	kernels/math/special.c \
	kernels/math/unary.c \
	kernels/math/vector-math.h
loop_sources += \
	kernels/math/formula-loops.c \
	kernels/math/move-loops.c
