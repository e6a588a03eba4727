kernel_sources += \
	kernels/parse/base64.c kernels/parse/base64.h \
	kernels/parse/csv.c kernels/parse/csv.h \
	kernels/parse/decode.c \
	kernels/parse/decompress.c \
	kernels/parse/example-json.c \
	kernels/parse/example-ops.c \
	kernels/parse/example.c kernels/parse/example.h \
	kernels/parse/value-list.c kernels/parse/value-list.h \
	kernels/parse/wire.h
kernel_libs += -lz -lzstd $(JANSSON_LIBS)
