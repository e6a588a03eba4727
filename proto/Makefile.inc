protos = proto/config.proto proto/control.proto proto/graph.proto proto/master.proto proto/tensor.proto proto/worker.proto
proto_sources = proto/config.pb-c.c proto/control.pb-c.c proto/graph.pb-c.c proto/master.pb-c.c proto/tensor.pb-c.c \
	proto/worker.pb-c.c
protos += proto/coordination.proto proto/coordination_jax.proto proto/coordination_tf.proto
proto_sources += proto/coordination.pb-c.c proto/coordination_jax.pb-c.c proto/coordination_tf.pb-c.c
protos += proto/bundle.proto proto/summary.proto
proto_sources += proto/bundle.pb-c.c proto/summary.pb-c.c
protos += proto/health.proto proto/saved_model.proto
proto_sources += proto/health.pb-c.c proto/saved_model.pb-c.c
protos += proto/collective.proto
proto_sources += proto/collective.pb-c.c
proto_outputs = $(proto_sources) $(proto_sources:.c=.h)

proto/%.pb-c.c proto/%.pb-c.h: proto/%.proto
	$(AM_V_GEN)$(PROTOC_C) --proto_path=$(srcdir) --c_out=. $(srcdir)/proto/$*.proto

BUILT_SOURCES += $(proto_outputs)
CLEANFILES += $(proto_outputs)
EXTRA_DIST += $(protos)
