protos += proto/eager.proto
daemon_sources += \
	daemon/eager/batch.c daemon/eager/batch.h \
	daemon/eager/catalog.c daemon/eager/catalog.h \
	daemon/eager/component.c daemon/eager/component.h \
	daemon/eager/context.c daemon/eager/context.h \
	daemon/eager/contexts.c daemon/eager/contexts.h \
	daemon/eager/eager.c daemon/eager/eager.h \
	daemon/eager/execution.c daemon/eager/execution.h \
	daemon/eager/identity.c daemon/eager/identity.h \
	daemon/eager/results.c daemon/eager/results.h \
	daemon/eager/routine.c daemon/eager/routine.h \
	daemon/eager/tensor-store.c daemon/eager/tensor-store.h \
	daemon/eager/view.c daemon/eager/view.h
