protos += proto/export.proto

bin_PROGRAMS += flowctl
flowctl_SOURCES = \
	ctl/array.c ctl/array.h \
	ctl/array-json.c \
	ctl/command-line.c ctl/command-line.h \
	ctl/complete.c ctl/complete.h \
	ctl/file.c ctl/file.h \
	ctl/flowctl.c \
	ctl/json.c ctl/json.h \
	ctl/message.c ctl/message.h \
	ctl/npy.c ctl/npy.h \
	ctl/npy-header.c ctl/npy-header.h \
	ctl/output.c ctl/output.h \
	ctl/saved-model.c ctl/saved-model.h \
	ctl/session.c ctl/session.h \
	ctl/signature.c ctl/signature.h \
	ctl/transport.h \
	ctl/transport-bus.c \
	ctl/transport-grpc.c \
	ctl/verb.c ctl/verb.h \
	ctl/verb-collective.c \
	ctl/verb-container.c \
	ctl/verb-context.c \
	ctl/verb-graph.c \
	ctl/verb-group.c \
	ctl/verb-inspect.c \
	ctl/verb-key.c \
	ctl/verb-run.c \
	ctl/verb-session.c \
	ctl/verb-step.c \
	ctl/verb-table.c ctl/verb-table.h \
	ctl/verb-top.c \
	ctl/verb-trace.c
flowctl_LDADD = libcommon.a $(BASE_LIBS) $(GRPC_LIBS) $(JANSSON_LIBS) $(SMARTCOLS_LIBS) $(SYSTEMD_LIBS) -lm

bashcompletiondir = $(datadir)/bash-completion/completions
zshcompletiondir = $(datadir)/zsh/site-functions
dist_bashcompletion_DATA = ctl/completion/flowctl
dist_zshcompletion_DATA = ctl/completion/_flowctl

check_PROGRAMS += tests/unit/test-npy
tests_unit_test_npy_SOURCES = tests/unit/test-npy.c ctl/array.c ctl/npy.c ctl/npy-header.c
tests_unit_test_npy_LDADD = libcommon.a $(BASE_LIBS) $(CHECK_LIBS)
