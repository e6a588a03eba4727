systemdunitdir = $(prefix)/lib/systemd/system
sysusersdir = $(prefix)/lib/sysusers.d
tmpfilesdir = $(prefix)/lib/tmpfiles.d

dist_systemdunit_DATA = units/flowd@.service units/flowd-nvidia.service units/flowd.target
dist_sysusers_DATA = units/sysusers.d/flowd.conf
dist_tmpfiles_DATA = units/tmpfiles.d/flowd.conf

# flowd reads /etc/flowd whatever the prefix, so only the package puts the sample there.
EXTRA_DIST += units/flowd.conf
EXTRA_DIST += $(addprefix debian/,changelog control copyright install lintian-overrides needrestart postinst postrm prerm \
	rules shlibs.local source)
