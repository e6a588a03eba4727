EXTRA_DIST += bench/__main__.py bench/control.py bench/coordination.py bench/graphs.py bench/stock_server.py bench/workloads.py

noinst_PROGRAMS = bench/coordination-load
bench_coordination_load_SOURCES = bench/coordination-load.c
bench_coordination_load_LDADD = libcommon.a $(GRPC_LIBS) $(BASE_LIBS)
