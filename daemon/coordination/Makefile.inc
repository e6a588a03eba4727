coordination_core_sources = \
	daemon/coordination/alive-tasks.c \
	daemon/coordination/barriers.c \
	daemon/coordination/group.c daemon/coordination/group.h daemon/coordination/group-internal.h \
	daemon/coordination/keys.c \
	daemon/coordination/members.c \
	daemon/coordination/receipts.c \
	daemon/coordination/records.c \
	daemon/coordination/registration.c \
	daemon/coordination/rounds.c \
	daemon/coordination/task-set.c

coordination_agent_sources = \
	daemon/coordination/agent.c daemon/coordination/agent.h daemon/coordination/agent-internal.h \
	daemon/coordination/agent-call.c

daemon_sources += $(coordination_core_sources) $(coordination_agent_sources) \
	daemon/coordination/cluster-service.c \
	daemon/coordination/jax-service.c \
	daemon/coordination/job-membership.c daemon/coordination/job-membership.h \
	daemon/coordination/leader.c daemon/coordination/leader.h \
	daemon/coordination/membership.c daemon/coordination/membership.h \
	daemon/coordination/messages.c daemon/coordination/messages.h \
	daemon/coordination/services.h \
	daemon/coordination/store.c daemon/coordination/store.h \
	daemon/coordination/tf-front.c daemon/coordination/tf-front.h \
	daemon/coordination/tf-job.c \
	daemon/coordination/tf-service.c
daemon_libs += $(SQLITE_LIBS)

check_PROGRAMS += tests/unit/test-agent
tests_unit_test_agent_SOURCES = tests/unit/test-agent.c daemon/exec/timer.c $(coordination_agent_sources)
tests_unit_test_agent_LDADD = $(unit_libs)
