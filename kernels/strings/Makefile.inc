kernel_sources += \
	kernels/strings/attribute.h \
	kernels/strings/buffer.c kernels/strings/buffer.h \
	kernels/strings/case.c \
	kernels/strings/charset.c kernels/strings/charset.h \
	kernels/strings/cross.c \
	kernels/strings/describe.c kernels/strings/describe.h \
	kernels/strings/fill.c kernels/strings/fill.h \
	kernels/strings/format.c \
	kernels/strings/hash-ops.c \
	kernels/strings/hash.h \
	kernels/strings/join.c \
	kernels/strings/ngrams.c \
	kernels/strings/number.c kernels/strings/number.h \
	kernels/strings/print.c kernels/strings/print.h \
	kernels/strings/regex.c \
	kernels/strings/rewrite.c kernels/strings/rewrite.h \
	kernels/strings/script.c \
	kernels/strings/span.h \
	kernels/strings/split.c \
	kernels/strings/substring.c \
	kernels/strings/unicode.c \
	kernels/strings/utf8.h
kernel_libs += -lfarmhash -lpcre2-8 -lsodium
