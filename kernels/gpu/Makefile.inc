kernel_sources += \
	kernels/gpu/backend.h \
	kernels/gpu/call.c kernels/gpu/call.h \
	kernels/gpu/copy.c kernels/gpu/copy.h \
	kernels/gpu/dnn.h \
	kernels/gpu/gpu.c kernels/gpu/gpu.h \
	kernels/gpu/internal.h \
	kernels/gpu/launch.c kernels/gpu/launch.h \
	kernels/gpu/local-ranks.c kernels/gpu/local-ranks.h \
	kernels/gpu/map.c kernels/gpu/map.h \
	kernels/gpu/normalise.c \
	kernels/gpu/pool.c kernels/gpu/pool.h \
	kernels/gpu/product.c \
	kernels/gpu/queue.c kernels/gpu/queue.h \
	kernels/gpu/random.c kernels/gpu/random.h \
	kernels/gpu/reduce.c kernels/gpu/reduce.h \
	kernels/gpu/replay.c \
	kernels/gpu/sources.c kernels/gpu/sources.h \
	kernels/gpu/statement.c kernels/gpu/statement.h \
	kernels/gpu/transfer.c kernels/gpu/transfer.h \
	kernels/gpu/windows.c

# flowd carries the text of these, and compiles it for the card when it is needed.
device_sources = \
	kernels/gpu/device/arg-extreme.cu \
	kernels/gpu/device/crew.cuh \
	kernels/gpu/device/fold.cu \
	kernels/gpu/device/formulas-for-type.cuh \
	kernels/gpu/device/formulas.cuh \
	kernels/gpu/device/gather.cu \
	kernels/gpu/device/kernel.cuh \
	kernels/gpu/device/language.cuh \
	kernels/gpu/device/map-rows.cu \
	kernels/gpu/device/map.cu \
	kernels/gpu/device/random.cu \
	kernels/gpu/device/softmax.cu \
	kernels/gpu/device/transpose.cu \
	kernels/gpu/device/values.cuh
shared_with_device = \
	kernels/half.h \
	kernels/math/formulas.h \
	kernels/math/scalar.h \
	kernels/random/values.h \
	kernels/train/optimizer-formulas.h \
	kernels/train/optimizers.h

kernels/gpu/sources.inc: $(device_sources) $(shared_with_device)
	$(AM_V_GEN)$(MKDIR_P) $(@D) && for file in $(device_sources) $(shared_with_device); do \
		echo "{\"$$file\"," && sed 's/[\\"]/\\&/g; s/.*/"&\\n"/' $(srcdir)/$$file && echo '},' || exit; \
	done >$@.tmp && mv $@.tmp $@

EXTRA_DIST += $(device_sources)
BUILT_SOURCES += kernels/gpu/sources.inc
CLEANFILES += kernels/gpu/sources.inc

# Only this file depends on where flowd is installed.
knows_module_path = daemon/service/daemon.$(OBJEXT) tidy-daemon/service/daemon.c
$(knows_module_path): AM_CPPFLAGS += -DCUDA_MODULE_PATH='"$(pkglibdir)/flowd-cuda.so"'
