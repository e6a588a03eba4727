# A folder adds the messages that only it uses.
protos = \
	proto/bundle.proto \
	proto/collective.proto \
	proto/config.proto \
	proto/control.proto \
	proto/coordination.proto \
	proto/coordination_jax.proto \
	proto/coordination_tf.proto \
	proto/graph.proto \
	proto/health.proto \
	proto/master.proto \
	proto/saved_model.proto \
	proto/summary.proto \
	proto/tensor.proto \
	proto/worker.proto
proto_sources = $(protos:.proto=.pb-c.c)
proto_outputs = $(proto_sources) $(protos:.proto=.pb-c.h)

proto/%.pb-c.c proto/%.pb-c.h: proto/%.proto
	$(AM_V_GEN)$(PROTOC_C) --proto_path=$(srcdir) --c_out=. $(srcdir)/proto/$*.proto

BUILT_SOURCES += $(proto_outputs)
CLEANFILES += $(proto_outputs)
EXTRA_DIST += $(protos)
