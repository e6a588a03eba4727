man_pages = $(patsubst $(srcdir)/%.scd,%,$(wildcard $(srcdir)/man/*.scd))
man1_MANS = $(filter %.1,$(man_pages))
man5_MANS = $(filter %.5,$(man_pages))
man7_MANS = $(filter %.7,$(man_pages))
man8_MANS = $(filter %.8,$(man_pages))

man/%: man/%.scd
	$(AM_V_GEN)$(MKDIR_P) man && $(SCDOC) <$< >$@.tmp && mv $@.tmp $@

CLEANFILES += $(man_pages)
EXTRA_DIST += $(man_pages:=.scd)
