EXTRA_DIST += $(wildcard $(srcdir)/tests/stress/*.py)

# They need the venv that `./bootstrap check` makes. STRESS_FLAGS holds options; try --help.
faults soak: all
	cd $(srcdir) && FLOWD_BUILD_DIR=$(abs_builddir) $(abs_builddir)/venv/bin/python -m tests.stress $@ $(STRESS_FLAGS)

# `make races` builds flowd with ThreadSanitizer in tsan/, and runs on it the tests in which threads meet. The
# sanitizer cannot cope with all the addresses that a recent kernel picks at random, and a tensor of 2 GiB
# would need more than 20 GiB of memory under it.
EXTRA_DIST += tests/stress/races.supp
race_tests = accumulators clusters collectives coordination datasets_iterators eager_protocol flowctl_cluster health links \
	membership metrics peer_failures queues sessions staging training worker
race_options = suppressions=$(abs_srcdir)/tests/stress/races.supp log_path=$(abs_builddir)/tsan/report exitcode=0
races: tests/stress/race-annotations.o
	mkdir -p tsan && rm -f tsan/report.* tsan/flowd tsan/flowctl
	cd tsan && { test -f Makefile || $(abs_srcdir)/configure --quiet CC='$(CC)' CFLAGS='-Og -g1 -fsanitize=thread'; }
	$(MAKE) -C tsan LIBS=$(abs_builddir)/$<
	export G_SLICE=always-malloc TSAN_OPTIONS='$(race_options)' FLOWD_BUILD_DIR=$(abs_builddir)/tsan; cd $(srcdir) && \
		setarch -R $(abs_builddir)/venv/bin/python -m pytest --timeout=600 -k 'not over_2_gib' \
			$(race_tests:%=tests/interop/test_%.py) && \
		setarch -R $(abs_builddir)/venv/bin/python -m tests.stress faults --count=30
	@! cat tsan/report.* 2>/dev/null

# The quick form, which test_stress.py builds.
EXTRA_PROGRAMS += tests/stress/race-check
tests_stress_race_check_SOURCES = tests/stress/race-check.c common/footprint.c common/memory.c common/status.c \
	daemon/exec/side-threads.c daemon/exec/timer.c kernels/team.c
EXTRA_tests_stress_race_check_SOURCES = tests/stress/race-annotations.c
tests_stress_race_check_CFLAGS = $(AM_CFLAGS) -fno-sanitize=all -fsanitize=thread
tests_stress_race_check_LDADD = tests/stress/race-annotations.o $(BASE_LIBS)
CLEANFILES += tests/stress/race-check tests/stress/race-annotations.o

tests/stress/race-annotations.o: tests/stress/race-annotations.c config.h
	$(AM_V_CC)mkdir -p $(@D) && $(COMPILE) -fno-sanitize=all -c $< -o $@
