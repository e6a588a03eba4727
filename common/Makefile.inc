noinst_LIBRARIES += libcommon.a
nodist_libcommon_a_SOURCES = $(proto_sources)
libcommon_a_SOURCES = \
	common/arena.c common/arena.h \
	common/bus.c common/bus.h \
	common/dtype.c common/dtype.h \
	common/footprint.c common/footprint.h \
	common/limits.c common/limits.h \
	common/macros.h \
	common/memory.c common/memory.h \
	common/proto.c common/proto.h \
	common/status.c common/status.h \
	common/text.c common/text.h \
	common/tls-identity.c common/tls-identity.h \
	common/varint.h
