EXTRA_DIST += $(wildcard $(srcdir)/docs/*.md) docs/performance.svg
