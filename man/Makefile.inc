man_MANS = man/flowctl.1

man/%: man/%.scd
	$(AM_V_GEN)$(MKDIR_P) man && $(SCDOC) <$< >$@.tmp && mv $@.tmp $@

CLEANFILES += $(man_MANS)
EXTRA_DIST += $(man_MANS:=.scd)
