kernel_sources += \
	kernels/image/boxes.c \
	kernels/image/codec-ops.c kernels/image/codec.h \
	kernels/image/color.c \
	kernels/image/crop.c \
	kernels/image/images.c kernels/image/images.h \
	kernels/image/jpeg.c \
	kernels/image/patches.c \
	kernels/image/png.c \
	kernels/image/resample.c \
	kernels/image/resize.c \
	kernels/image/suppression.c \
	kernels/image/transform.c
loop_sources += kernels/image/loops.c kernels/image/loops.h kernels/image/color-loop.h
kernel_libs += -ljpeg -lpng
