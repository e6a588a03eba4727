kernel_sources += \
	kernels/io/bundle.c kernels/io/bundle.h \
	kernels/io/checksum.h \
	kernels/io/data-dirs.c kernels/io/data-dirs.h \
	kernels/io/file-ops.c kernels/io/file-op.h \
	kernels/io/file.c kernels/io/file.h \
	kernels/io/group-write.c kernels/io/group-write.h \
	kernels/io/merge.c \
	kernels/io/queue-reader-ops.c \
	kernels/io/queue-reader.c kernels/io/queue-reader.h \
	kernels/io/reader.c kernels/io/reader.h \
	kernels/io/records.c kernels/io/records.h \
	kernels/io/restore.c kernels/io/restore.h \
	kernels/io/save.c \
	kernels/io/slice.c kernels/io/slice.h \
	kernels/io/spool.c kernels/io/spool.h \
	kernels/io/table.c kernels/io/table.h
protos += proto/reader.proto
kernel_libs += -lacl -lisal -lz

check_PROGRAMS += tests/unit/test-bundle
tests_unit_test_bundle_SOURCES = tests/unit/test-bundle.c
nodist_tests_unit_test_bundle_SOURCES = $(unit_daemon_sources)
tests_unit_test_bundle_LDADD = $(daemon_libs) $(CHECK_LIBS)
