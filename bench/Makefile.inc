EXTRA_DIST += $(wildcard $(srcdir)/bench/*.py)

noinst_PROGRAMS = bench/coordination-load
bench_coordination_load_SOURCES = bench/coordination-load.c
bench_coordination_load_LDADD = libcommon.a $(GRPC_LIBS) $(BASE_LIBS)

noinst_PROGRAMS += bench/canned-server
bench_canned_server_SOURCES = bench/canned-server.c
bench_canned_server_LDADD = $(GRPC_LIBS) $(BASE_LIBS)
