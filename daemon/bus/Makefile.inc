dbuspolicydir = $(datadir)/dbus-1/system.d
dbusinterfacedir = $(datadir)/dbus-1/interfaces

dist_dbuspolicy_DATA = units/org.flowd.Task1.conf
dist_dbusinterface_DATA = proto/org.flowd.Task1.xml
