# The system bus reads policies from /usr/share and /etc, but not from /usr/local.
dbuspolicydir = $(if $(filter /usr/local,$(prefix)),/etc,$(datadir))/dbus-1/system.d
dbusinterfacedir = $(datadir)/dbus-1/interfaces

dist_dbuspolicy_DATA = units/org.flowd.Task1.conf
dist_dbusinterface_DATA = proto/org.flowd.Task1.xml
