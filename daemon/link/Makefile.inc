daemon_sources += \
	daemon/link/conduit.c daemon/link/conduit.h \
	daemon/link/link-server.c daemon/link/link-server.h \
	daemon/link/link.c daemon/link/link.h \
	daemon/link/window.c daemon/link/window.h
