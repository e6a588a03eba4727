AM_CPPFLAGS = -include config.h $(BASE_CFLAGS) $(SYSTEMD_CFLAGS) $(JANSSON_CFLAGS) $(SMARTCOLS_CFLAGS) $(SQLITE_CFLAGS)
# Integer tensors wrap around on overflow, as they do in TensorFlow.
AM_CFLAGS = -std=gnu11 -fopenmp -fwrapv -fno-math-errno -fno-trapping-math \
	-Wall -Wextra -Wshadow -Wvla -Wformat=2 -Wmissing-prototypes \
	-Wno-unused-parameter -Wno-missing-field-initializers -Wno-format-nonliteral \
	$(WERROR_CFLAGS) $(SANITIZER_CFLAGS)
AM_LDFLAGS = -Wl,--as-needed

bin_PROGRAMS =
check_PROGRAMS =
EXTRA_PROGRAMS =
noinst_LIBRARIES =
BUILT_SOURCES =
CLEANFILES =
EXTRA_DIST = LICENSE bootstrap pyproject.toml .clang-format .clang-tidy .ci/run tests/requirements.txt

include proto/Makefile.inc
include common/Makefile.inc
include kernels/Makefile.inc
include kernels/cuda/Makefile.inc
include daemon/Makefile.inc
include daemon/bus/Makefile.inc
include daemon/coordination/Makefile.inc
include daemon/eager/Makefile.inc
include daemon/link/Makefile.inc
include ctl/Makefile.inc
include man/Makefile.inc
include units/Makefile.inc
include docs/Makefile.inc
include tests/Makefile.inc
include tests/fuzz/Makefile.inc
include tests/stress/Makefile.inc
include examples/Makefile.inc
include bench/Makefile.inc
include tests/gpu/Makefile.inc

TESTS = $(check_PROGRAMS)

# `make tidy` runs clang-tidy on each C file that we wrote. Generated headers count as system headers.
tidy_targets = $(addprefix tidy-,$(sort $(filter %.c,$(DIST_SOURCES))))
$(addprefix tidy-,$(loop_sources)): tidy_flags = -DISA_SUFFIX=baseline
$(tidy_targets): tidy-%: % config.h $(BUILT_SOURCES)
	$(AM_V_at)clang-tidy --quiet $< -- -I$(srcdir) -isystem . $(AM_CPPFLAGS) $(AM_CFLAGS) $(tidy_flags) -w -fno-caret-diagnostics
tidy: $(tidy_targets)
.PHONY: tidy $(tidy_targets)
