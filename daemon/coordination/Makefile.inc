coordination_core_sources = \
	daemon/coordination/alive-tasks.c \
	daemon/coordination/barriers.c \
	daemon/coordination/group.c daemon/coordination/group.h daemon/coordination/group-internal.h \
	daemon/coordination/keys.c \
	daemon/coordination/members.c \
	daemon/coordination/records.c \
	daemon/coordination/registration.c \
	daemon/coordination/task-set.c

daemon_sources += $(coordination_core_sources) \
	daemon/coordination/jax-service.c \
	daemon/coordination/leader.c daemon/coordination/leader.h \
	daemon/coordination/messages.c daemon/coordination/messages.h \
	daemon/coordination/services.h \
	daemon/coordination/store.c daemon/coordination/store.h \
	daemon/coordination/tf-service.c
daemon_libs += $(SQLITE_LIBS)
