kernel_sources += \
	kernels/data/archive.c kernels/data/archive.h \
	kernels/data/auto-shard.c \
	kernels/data/backlog.c kernels/data/backlog.h \
	kernels/data/batch.c \
	kernels/data/cache.c \
	kernels/data/combine.c \
	kernels/data/consume-ops.c \
	kernels/data/csv-source.c \
	kernels/data/dataset.c kernels/data/dataset.h \
	kernels/data/dataset-graph.c kernels/data/dataset-graph.h \
	kernels/data/dataset-node.c \
	kernels/data/file-source.c kernels/data/file-source.h \
	kernels/data/group.c \
	kernels/data/interleave.c \
	kernels/data/iterator.c kernels/data/iterator.h \
	kernels/data/iterator-ops.c \
	kernels/data/iterator-resource.c kernels/data/iterator-resource.h \
	kernels/data/map.c kernels/data/map.h \
	kernels/data/multi-device.c \
	kernels/data/options.c kernels/data/options.h \
	kernels/data/parse-example.c \
	kernels/data/pipeline.c kernels/data/pipeline.h \
	kernels/data/pump.c kernels/data/pump.h \
	kernels/data/rebatch.c \
	kernels/data/sequence.c kernels/data/sequence.h \
	kernels/data/shuffle.c kernels/data/shuffle.h \
	kernels/data/sources.c \
	kernels/data/structure.c kernels/data/structure.h \
	kernels/data/unique.c \
	kernels/data/window.c kernels/data/window.h
protos += proto/dataset.proto
