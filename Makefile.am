AM_CPPFLAGS = -include config.h $(BASE_CFLAGS) $(SYSTEMD_CFLAGS) $(JANSSON_CFLAGS) $(SMARTCOLS_CFLAGS)
# Integer tensors wrap around on overflow, as they do in TensorFlow.
AM_CFLAGS = -std=gnu11 -fopenmp -fwrapv -fno-math-errno -fno-trapping-math \
	-Wall -Wextra -Wshadow -Wvla -Wformat=2 -Wmissing-prototypes \
	-Wno-unused-parameter -Wno-missing-field-initializers -Wno-format-nonliteral \
	$(WERROR_CFLAGS) $(SANITIZER_CFLAGS)
AM_LDFLAGS = -Wl,--as-needed

bin_PROGRAMS =
check_PROGRAMS =
noinst_LIBRARIES =
BUILT_SOURCES =
CLEANFILES =
EXTRA_DIST = LICENSE

include proto/Makefile.inc
include common/Makefile.inc
include kernels/Makefile.inc
include daemon/Makefile.inc
include ctl/Makefile.inc
include man/Makefile.inc
include tests/Makefile.inc

TESTS = $(check_PROGRAMS)
