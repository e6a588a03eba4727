# Tensors refer to the code for GPUs, and that to the kernels, so a test that needs tensors links it all.
# flowd's own list puts these in the tarball; repeating it would make the command of `make dist` too long for the shell.
unit_daemon_sources = $(daemon_sources) $(kernel_sources)
unit_libs = libcommon.a $(BASE_LIBS) $(CHECK_LIBS)

check_PROGRAMS += tests/unit/test-cluster
tests_unit_test_cluster_SOURCES = tests/unit/test-cluster.c daemon/cluster/address.c daemon/cluster/cluster.c \
	daemon/graph/device.c
tests_unit_test_cluster_LDADD = $(unit_libs)

check_PROGRAMS += tests/unit/test-collective-manager
tests_unit_test_collective_manager_SOURCES = tests/unit/test-collective-manager.c daemon/collective/manager.c
tests_unit_test_collective_manager_LDADD = $(unit_libs)

check_PROGRAMS += tests/unit/test-group
tests_unit_test_group_SOURCES = tests/unit/test-group.c kernels/object.c $(coordination_core_sources)
tests_unit_test_group_LDADD = $(unit_libs)

check_PROGRAMS += tests/unit/test-memory
tests_unit_test_memory_SOURCES = tests/unit/test-memory.c
nodist_tests_unit_test_memory_SOURCES = $(unit_daemon_sources)
tests_unit_test_memory_LDADD = $(daemon_libs) $(CHECK_LIBS)

check_PROGRAMS += tests/unit/test-message
tests_unit_test_message_SOURCES = tests/unit/test-message.c
nodist_tests_unit_test_message_SOURCES = $(unit_daemon_sources)
tests_unit_test_message_LDADD = $(daemon_libs) $(CHECK_LIBS)

check_PROGRAMS += tests/unit/test-rendezvous
tests_unit_test_rendezvous_SOURCES = tests/unit/test-rendezvous.c
nodist_tests_unit_test_rendezvous_SOURCES = $(unit_daemon_sources)
tests_unit_test_rendezvous_LDADD = $(daemon_libs) $(CHECK_LIBS)

check_PROGRAMS += tests/unit/test-store
tests_unit_test_store_SOURCES = tests/unit/test-store.c daemon/coordination/store.c
tests_unit_test_store_LDADD = $(daemon_libs) $(CHECK_LIBS)

check_PROGRAMS += tests/unit/test-workers
tests_unit_test_workers_SOURCES = tests/unit/test-workers.c
nodist_tests_unit_test_workers_SOURCES = $(unit_daemon_sources)
tests_unit_test_workers_LDADD = $(daemon_libs) $(CHECK_LIBS)

check_PROGRAMS += tests/unit/test-team
tests_unit_test_team_SOURCES = tests/unit/test-team.c kernels/team.c
tests_unit_test_team_LDADD = $(unit_libs)

EXTRA_DIST += tests/unit/unit.h $(wildcard $(srcdir)/tests/interop/*.py)
