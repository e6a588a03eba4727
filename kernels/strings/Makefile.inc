kernel_sources += \
	kernels/strings/attribute.h \
	kernels/strings/buffer.c kernels/strings/buffer.h \
	kernels/strings/describe.c kernels/strings/describe.h \
	kernels/strings/format.c \
	kernels/strings/hash-ops.c kernels/strings/hash.h \
	kernels/strings/join.c \
	kernels/strings/number.c kernels/strings/number.h \
	kernels/strings/print.c kernels/strings/print.h \
	kernels/strings/regex.c \
	kernels/strings/rewrite.c kernels/strings/rewrite.h \
	kernels/strings/span.h
kernel_libs += -lfarmhash -lpcre2-8 -lsodium
