daemon_sources += \
	daemon/link/conduit.c daemon/link/conduit.h \
	daemon/link/link-server.c daemon/link/link-server.h \
	daemon/link/link.c daemon/link/link.h \
	daemon/link/packet.c daemon/link/packet.h \
	daemon/link/window-file.c daemon/link/window-file.h \
	daemon/link/window-reader.c daemon/link/window-reader.h \
	daemon/link/window.c daemon/link/window.h
