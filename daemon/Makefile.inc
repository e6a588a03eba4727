daemon_sources = \
	daemon/bus/arguments.c daemon/bus/arguments.h \
	daemon/bus/bus.c daemon/bus/bus.h \
	daemon/bus/calls.c daemon/bus/calls.h \
	daemon/bus/task-object.c daemon/bus/task-object.h \
	daemon/check/graph-check.c daemon/check/graph-check.h \
	daemon/check/graph-file.c daemon/check/graph-file.h \
	daemon/cluster/address.c daemon/cluster/address.h \
	daemon/cluster/cluster.c daemon/cluster/cluster.h \
	daemon/cluster/tf-config.c daemon/cluster/tf-config.h \
	daemon/collective/clique.c daemon/collective/clique.h \
	daemon/collective/clique-record.c daemon/collective/clique-record.h \
	daemon/collective/collectives.c daemon/collective/collectives.h \
	daemon/collective/exchange.c \
	daemon/collective/graph-key.c \
	daemon/collective/device-group.c daemon/collective/device-group.h \
	daemon/collective/instance.c daemon/collective/instance.h \
	daemon/collective/registrar.c daemon/collective/registrar.h \
	daemon/collective/manager.c daemon/collective/manager.h \
	daemon/collective/meeting.c \
	daemon/collective/membership.c \
	daemon/collective/nccl-environment.c daemon/collective/nccl-environment.h \
	daemon/collective/ops.c \
	daemon/collective/questions.c \
	daemon/collective/roll-call.c daemon/collective/roll-call.h \
	daemon/collective/schedule.c daemon/collective/schedule.h \
	daemon/collective/slot.c \
	daemon/collective/turns.c \
	daemon/collective/watch.c \
	daemon/control/cluster-reports.c \
	daemon/control/collective-reports.c \
	daemon/control/container-reports.c \
	daemon/control/context-reports.c \
	daemon/control/control.c daemon/control/control.h \
	daemon/control/group-relay.c \
	daemon/control/group-reports.c \
	daemon/control/profile-report.c \
	daemon/control/reports.c daemon/control/reports.h \
	daemon/control/session-reports.c \
	daemon/control/step-cause.c daemon/control/step-cause.h \
	daemon/control/step-parts.c daemon/control/step-parts.h \
	daemon/control/step-reports.c \
	daemon/control/survey.c daemon/control/survey.h \
	daemon/control/task-reports.c \
	daemon/control/trace-report.c \
	daemon/control/watch.c daemon/control/watch.h \
	daemon/counters.c daemon/counters.h \
	daemon/exec/builtins.c daemon/exec/builtins.h \
	daemon/exec/dataflow.c daemon/exec/dataflow.h \
	daemon/exec/frame-id.c daemon/exec/frame-id.h \
	daemon/exec/function.c daemon/exec/library.h \
	daemon/exec/numbering.c daemon/exec/numbering.h \
	daemon/exec/plan.c daemon/exec/plan.h \
	daemon/exec/remote-call.c \
	daemon/exec/rendezvous.c daemon/exec/rendezvous.h \
	daemon/exec/side-threads.c daemon/exec/side-threads.h \
	daemon/exec/step.c daemon/exec/step.h \
	daemon/exec/timer.c daemon/exec/timer.h \
	daemon/exec/trace.c daemon/exec/trace.h \
	daemon/exec/transfer-ops.c daemon/exec/transfer-ops.h \
	daemon/exec/workers.c daemon/exec/workers.h \
	daemon/graph/boundary.c daemon/graph/boundary.h \
	daemon/graph/controls.c \
	daemon/graph/device.c daemon/graph/device.h \
	daemon/graph/duplicates.c \
	daemon/graph/expansion.c \
	daemon/graph/export.c \
	daemon/graph/frames.c \
	daemon/graph/function.c daemon/graph/function.h \
	daemon/graph/fuse-elementwise.c \
	daemon/graph/fuse-loops.c \
	daemon/graph/fuse.c \
	daemon/graph/graph.c daemon/graph/graph.h \
	daemon/graph/import.c \
	daemon/graph/lower.c \
	daemon/graph/optimize.c \
	daemon/graph/partition.c \
	daemon/graph/passes.h \
	daemon/graph/place.c \
	daemon/graph/prune.c \
	daemon/graph/refs.c \
	daemon/graph/role-ops.c \
	daemon/graph/sort.c \
	daemon/graph/unused.c \
	daemon/log.c daemon/log.h \
	daemon/master/create-session.c daemon/master/create-session.h \
	daemon/master/master.c daemon/master/master.h \
	daemon/master/methods.c \
	daemon/master/partial-run.c daemon/master/partial-run.h \
	daemon/master/program.c daemon/master/program.h \
	daemon/master/roster.c daemon/master/roster.h \
	daemon/master/run.c daemon/master/run.h \
	daemon/master/run-metadata.c \
	daemon/master/session.c daemon/master/session.h \
	daemon/master/session-config.c daemon/master/session-config.h \
	daemon/master/step-call.c daemon/master/step-call.h \
	daemon/metrics/exposition.c daemon/metrics/exposition.h \
	daemon/metrics/metrics.c daemon/metrics/metrics.h \
	daemon/rpc/admission.c daemon/rpc/admission.h \
	daemon/rpc/blame.c daemon/rpc/blame.h \
	daemon/rpc/call.c daemon/rpc/call.h \
	daemon/rpc/fanout.c daemon/rpc/fanout.h \
	daemon/rpc/health.c daemon/rpc/health.h \
	daemon/rpc/ip.c daemon/rpc/ip.h \
	daemon/rpc/listen-address.c daemon/rpc/listen-address.h \
	daemon/rpc/listener.c daemon/rpc/listener.h \
	daemon/rpc/loop.c daemon/rpc/loop.h \
	daemon/rpc/message.c daemon/rpc/message.h \
	daemon/rpc/peer.c daemon/rpc/peer.h daemon/rpc/peer-internal.h \
	daemon/rpc/peer-call.c \
	daemon/rpc/peer-watch.c \
	daemon/rpc/quota.c daemon/rpc/quota.h \
	daemon/rpc/receive.c \
	daemon/rpc/request-ids.c daemon/rpc/request-ids.h \
	daemon/rpc/server.c daemon/rpc/server.h \
	daemon/rpc/socket-owner.c daemon/rpc/socket-owner.h \
	daemon/rpc/stranger.c daemon/rpc/stranger.h \
	daemon/rpc/stream.c daemon/rpc/stream.h \
	daemon/rpc/tls.c daemon/rpc/tls.h \
	daemon/rpc/tls-listener.c daemon/rpc/tls-listener.h \
	daemon/service/config-file.c daemon/service/config-file.h \
	daemon/service/daemon.c daemon/service/daemon.h \
	daemon/service/machine.c daemon/service/machine.h \
	daemon/service/openmp.c daemon/service/openmp.h \
	daemon/service/setting.c daemon/service/setting.h \
	daemon/service/sockets.c daemon/service/sockets.h \
	daemon/service/status-line.c daemon/service/status-line.h \
	daemon/service/watchdog.c daemon/service/watchdog.h \
	daemon/settings.c daemon/settings.h \
	daemon/state-dir.c daemon/state-dir.h \
	daemon/task/inbox.c daemon/task/inbox.h \
	daemon/task/outbox.c daemon/task/outbox.h \
	daemon/task/parts.c daemon/task/parts.h \
	daemon/task/step-table.c daemon/task/step-table.h \
	daemon/task/step-view.c daemon/task/step-view.h \
	daemon/task/task.c daemon/task/task.h \
	daemon/worker/graph-run.c daemon/worker/graph-run.h \
	daemon/worker/worker.c daemon/worker/worker.h \
	daemon/worker/worker-session.c daemon/worker/worker-session.h
daemon_libs = $(loop_archives) libcommon.a $(kernel_libs) $(GRPC_LIBS) $(SYSTEMD_LIBS) $(JANSSON_LIBS) $(BASE_LIBS)

bin_PROGRAMS += flowd
flowd_SOURCES = daemon/main.c $(daemon_sources) $(kernel_sources)
flowd_LDADD = $(daemon_libs)
