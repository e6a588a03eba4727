kernel_sources += \
	kernels/strings/buffer.c kernels/strings/buffer.h \
	kernels/strings/describe.c kernels/strings/describe.h \
	kernels/strings/format.c \
	kernels/strings/join.c \
	kernels/strings/print.c kernels/strings/print.h \
	kernels/strings/regex.c
kernel_libs += -lpcre2-8
