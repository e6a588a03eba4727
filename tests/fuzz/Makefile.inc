trial_sources = \
	tests/fuzz/edit.c tests/fuzz/edit.h \
	tests/fuzz/notation-read.c tests/fuzz/notation-write.c tests/fuzz/notation.h \
	tests/fuzz/trial.c tests/fuzz/trial.h

check_PROGRAMS += tests/fuzz/test-findings
tests_fuzz_test_findings_SOURCES = tests/fuzz/test-findings.c $(trial_sources)
nodist_tests_fuzz_test_findings_SOURCES = $(unit_daemon_sources)
tests_fuzz_test_findings_LDADD = $(daemon_libs) $(CHECK_LIBS)

EXTRA_PROGRAMS += tests/fuzz/fuzzer
tests_fuzz_fuzzer_SOURCES = \
	ctl/array.c ctl/array-json.c ctl/json.c ctl/npy.c ctl/npy-header.c \
	tests/fuzz/fuzzer.c \
	tests/fuzz/mutate-attribute.c tests/fuzz/mutate-graph.c tests/fuzz/mutate-values.c tests/fuzz/mutate.h \
	tests/fuzz/target-files.c tests/fuzz/target-formats.c tests/fuzz/target-graphs.c tests/fuzz/target.h \
	tests/fuzz/unwritten.c tests/fuzz/unwritten.h \
	$(trial_sources)
tests_fuzz_fuzzer_LDFLAGS = $(AM_LDFLAGS) -fsanitize=fuzzer
nodist_tests_fuzz_fuzzer_SOURCES = $(unit_daemon_sources)
tests_fuzz_fuzzer_LDADD = $(daemon_libs)

EXTRA_DIST += tests/fuzz/run tests/fuzz/seeds.py $(wildcard $(srcdir)/tests/fuzz/findings/*)

# Seconds of processor time for each target.
FUZZ_SECONDS = 600
FUZZ_TARGETS = ops graph config tensor checkpoint records example csv npy
fuzz: all
	+FUZZ_SECONDS=$(FUZZ_SECONDS) $(abs_srcdir)/tests/fuzz/run $(FUZZ_TARGETS)
fuzzer: $(BUILT_SOURCES)
	$(MAKE) tests/fuzz/fuzzer$(EXEEXT)
.PHONY: fuzz fuzzer
