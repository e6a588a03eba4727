flowd(8)

# NAME

flowd - serve one task of a TensorFlow cluster

# SYNOPSIS

*systemctl start flowd@*_JOB_*-*_INDEX_

*flowd* *--cluster_spec*=_SPEC_ *--job_name*=_JOB_ [*--task_id*=_INDEX_] [_OPTION_...]

*flowd* *--check-config* [*--instance*=_JOB_*-*_INDEX_]

# DESCRIPTION

*flowd* takes the place of a Python process that calls
*tf.distribute.Server*(...).join(). TensorFlow programs reach it at
grpc://_HOST_:_PORT_. It runs in the foreground, as any user, with or without
systemd. *flowd*(7) explains the concepts and who is admitted.

The cluster comes from the first of these that is given: *--cluster_spec*,
*--cluster-file*, the TF_CONFIG variable, /etc/flowd/cluster.json.

/etc/flowd is read only with *--instance* or *--check-config*, and only if
neither a flag nor TF_CONFIG gives the cluster.

# OPTIONS

An option that takes no value also takes *=yes* or *=no*.

## Only on the command line

*--instance* _JOB_*-*_INDEX_
	This task's job and index, split at the last hyphen: gpu-worker-2 is task 2
	of the job gpu-worker.

*--config* _FILE_
	Read settings from this *flowd.conf*(5) instead of /etc/flowd/flowd.conf.

*--cluster_spec* _SPEC_
	The cluster, as in 'ps|a:2222,worker|b:2222;c:2222'.

*--job_name* _JOB_, *--task_id* _INDEX_
	This task, instead of *--instance*. They override "task" in TF_CONFIG. The
	default index is 0.

*--check-config*
	Check the settings and the cluster, and exit. Nothing is bound, created or
	looked up in DNS. Every line of flowd.conf is checked, but a section's
	directories and instruction set only for the task that is named.

*--check-graph* _FILE_
	Print the JSON report of *flowctl graph check*, and exit with 0 whatever it
	says. No settings are read.

*--version*, *-h*, *--help*
	Print the version or a summary of the options.

## Also in flowd.conf

A flag overrides the file, or adds to it if the setting is repeatable.

*--cluster-file* _FILE_
	The cluster, as a *flowd-cluster.json*(5). Reloadable.

*--data-dir* _DIR_
	Where graphs may read and write files. Repeatable. Each must exist. The
	default is the working directory, unless that is / or a home directory. In
	the service it is /var/lib/flowd/data.

*--state-dir* _DIR_
	flowd's own directory, which graphs cannot reach. It is locked, so each task
	needs its own. The default is beneath $XDG_STATE_HOME/flowd, and in the
	service /var/lib/flowd/_JOB_-_INDEX_. If it cannot be made, the task runs
	without one, and cannot be a leader.

*--listen* _HOST_
	Listen on this address instead of the one in the task's cluster entry, on
	the same port. :: means all interfaces. Repeatable.

*--allow* _HOST_|_CIDR_
	Admit callers from this name, address or range, besides the cluster's own
	hosts. Repeatable and reloadable.

*--tls-ca* _FILE_, *--tls-cert* _FILE_, *--tls-key* _FILE_
	Turn on mutual TLS, which *flowd*(7) explains. All three are needed, in PEM
	format: the authorities to trust, this task's certificate followed by any
	intermediate ones, and its key without a passphrase. The certificate must
	be valid now under those authorities. Reloadable, but turning TLS on or off
	takes a restart.

*--tls-port-offset* _N_
	Each task's TLS port is the port of its cluster entry plus _N_, which must be
	the same on all tasks. The default is 1000.

*--plaintext-peers* _TASKS_
	With TLS, call these tasks in plaintext all the same. Each item is _JOB_,
	_JOB_*-*_INDEX_, _HOST_:_PORT_ as a cluster spells it, or \* for all.
	Repeatable and reloadable.

*--metrics* [_HOST_:]_PORT_
	Serve Prometheus metrics; see *METRICS*. A port alone means localhost, and
	\[::]:_PORT_ all interfaces. Each instance needs a port of its own.

*--bus*
	Serve *flowctl*(1) and *busctl*(1) on the system bus. It is the default with
	*--instance*, where *bus = no* in flowd.conf turns it off. While the bus is
	missing flowd works without it, and keeps trying to join. It also joins
	afresh when the bus has left 4096 of its messages untaken.

*--peer-timeout* _SECONDS_
	Fail the steps that wait on another task once that has answered nothing, not
	even a health check, for this long. The default is 60. Once the leader has
	declared that task dead, 2 seconds are enough.

*--client-timeout* _SECONDS_
	Drop a plaintext connection, and cancel its calls, once the host at its other end
	has answered nothing for this long. The default is 900. Keep it above the longest
	network outage that a job should survive: a TensorFlow client that is cut off
	does not hear of it, and waits until its own time-out.

*--shared-memory*
	Pass large tensors through shared memory to another flowd that runs on this host
	as the same user. The two agree on it over their connection, so admission and
	TLS apply as ever, and in any other case they use the connection. It is on by
	default. The memory counts against *--memory-limit*, takes at most a quarter of
	it, and is given back after 10 idle seconds.

*--collective-leader* _JOB_-_INDEX_
	The task that forms the groups of collective ops. All tasks must name the
	same one, stock servers in *experimental.collective_group_leader*, whose
	form is accepted here too. The default is chief-0, or else worker-0, or else
	the first task of the first job by name.

*--threads* _N_
	How many cores to compute on. The default is the least that the affinity
	mask and the CPU quotas of the cgroup and its ancestors allow, rounded down.

*--cpu-devices* _N_
	How many CPU devices the task has. They share the threads. The default is 1.

*--gpus* all|_LIST_
	The NVIDIA cards to compute on, by CUDA's numbers. Like visible_device_list,
	2,0 makes card 2 the task's GPU:0 and card 0 its GPU:1. By default there are
	none. Without a driver or those cards flowd warns and runs on the CPU, and
	*flowctl device list* says why.

*--gpu-module* _FILE_
	The module that drives the cards. The default is the installed
	flowd-cuda.so; an uninstalled flowd needs build/flowd-cuda.so.

*--tf32*=no
	Keep the full precision of floats in products and convolutions on a GPU. By
	default their operands are rounded to TensorFloat-32, as in TensorFlow.

*--nccl*=no
	Send all collectives between GPUs through the host. By default they use NCCL
	where they can; *flowd*(7) says what that listens on.

*--memory-limit* _SIZE_
	The budget for all the memory of the process, in bytes or with K, M, G or T
	(powers of 1024). Past it a step fails with RESOURCE_EXHAUSTED. The default
	is 90% of the least of the machine's memory and the hard limits of the
	cgroup and its ancestors, or less if that would not leave 64M. Each instance
	on a host has a budget of its own.

*--idle-timeout* _SECONDS_
	A session that has run no step for this long, or at most half as long again,
	drops its plans here and on the other tasks. It keeps its graph, state and
	callables, so its next step only takes longer. The default is 600.

*--isa* _SET_
	The instruction set of flowd's own loops: baseline, avx2 or avx512. The
	default is the processor's best.

*--log-level* _LEVEL_
	error, warning, info (the default) or debug. Reloadable.

*--gpu-memory-fraction* _F_
	The per_process_gpu_memory_fraction of sessions that set none, and of work
	that comes from other tasks or from TensorFlow 2 programs.

*--operation-timeout-ms* _MS_
	The operation_timeout_in_ms of sessions that set none.

*--soft-placement*
	Turn on allow_soft_placement for all sessions.

*--isolate-sessions*
	Turn on isolate_session_state for all sessions.

*--leader* _JOB_-_INDEX_
	The task that every flowd of the cluster registers with, and that keeps the
	keys and barriers of *flowctl*(1). All tasks must name the same one. The default
	is ps-0, else chief-0, else worker-0, else the first task of the first job by name.

*--jax-processes* _N_
	Coordinate a JAX job of _N_ processes. See *COORDINATION*. From 1000 up, the
	task is tuned for many small connections, and takes in large tensors more slowly.

*--coordinated-jobs* _JOBS_
	The jobs of the cluster whose tasks make up a TensorFlow job that has this
	task as its coordination leader. The default is chief,worker. A client that
	connects to the cluster, as ParameterServerStrategy does, brings its own list
	and time-out.

*--heartbeat-timeout* _SECONDS_
	Fail a coordinated task that is silent for this long. It must exceed half of
	the time-out that the task itself uses. The default is 100. For the cluster's
	flowds the leader uses this or *--peer-timeout*, whichever is shorter.

*--recoverable-tasks*
	Let a coordinated task fail and rejoin without failing the others.

## Limits

These are also keys of flowd.conf. A request that is past one fails with an error
that names it.

*--max-message-size* _SIZE_
	Of a request or a peer's response, after decompression. The default, and
	protobuf's own limit, is 2G.

*--max-message-depth* _N_
	How deeply messages may be nested in one. The default is 64.

*--max-call-depth* _N_
	How deeply functions, recursive ones too, and datasets may be nested. The
	default is 1024.

*--max-loop-depth* _N_
	How deeply loops may be nested. The default is 256.

*--max-graph-nodes* _N_
	In a session's graph, and in a step's once its functions are inlined. The
	default is 10000000.

*--max-tensor-rank* _N_
	The default, and the most, is 16.

*--max-tensor-size* _SIZE_
	Of one tensor, not counting what its strings or variants hold. The default is
	256T, so that only *--memory-limit* applies.

*--max-sessions* _N_
	How many sessions the task may have, and as many worker sessions of other
	masters and eager contexts. The default is 100000.

*--max-pending-calls* _N_
	With this many calls unanswered, refuse those that start a step, or make or
	extend a session or context. With twice as many, refuse all but health checks
	and those of *flowctl*(1). The default is 500000.

*--max-decompressed-size* _SIZE_
	Of a string from DecodeCompressed, and of a record or line of a compressed
	file. The default, and the most, is 2G.

*--max-image-pixels* _N_
	Of a decoded image. The default is 536870912.

# COORDINATION

Every flowd registers with the cluster's *--leader* and sends it heartbeats. They
may start in any order, rejoin by themselves, and keep serving while the leader is
down or is not flowd. *flowctl task list* shows them.

flowd can be the coordinator of one JAX job and of one multi-client TensorFlow
job. Give JAX flowd's address as the coordinator's, and set
JAX_COORDINATOR_BIND_ADDRESS=127.0.0.1:0 for its processes. Hosts outside the
cluster need *--allow*.

A job can be run again after an exit or a crash, and meets none of the last
run's keys or barriers. A stray process waits, and leaves a running job alone.

The state is in coordination.db in the state directory, which a coordinator must
have. flowd does not start if that file is damaged or from a newer version. The
state survives a restart of flowd, but a JAX job does not: JAX aborts when its
connection drops.

# SIGNALS

*SIGTERM*, *SIGINT*
	Fail the running steps with UNAVAILABLE, and exit within two seconds.
	Variables are lost.

*SIGHUP*
	Reload: read the cluster file, flowd.conf and the TLS files again, and apply
	the cluster and the reloadable settings. Open sessions keep the cluster that
	they began with, and open connections stay, even from a host that is no longer
	admitted. A change to another setting or to the task's own address is logged,
	and waits for a restart. If a file is bad, or no longer has this task, nothing
	changes and the log says why.

# THE SERVICE

flowd@_JOB_-_INDEX_.service runs *flowd --instance*=_JOB_-_INDEX_ as the user
flowd. Enabled instances start with flowd.target, and stopping or restarting the
target does the same to all that run.

*systemctl status* shows a line with the sessions, steps per second, memory, and
a task that is being waited for. It is renewed each second while there are RPCs.

*systemctl reload* runs *--check-config* first, and fails if that does.

systemd restarts an instance that crashes, but not one that exits with status
78. It holds the listening socket meanwhile, and during *systemctl restart*, so
callers wait instead of being refused.

A package upgrade leaves running instances alone, since a restart loses their
variables. Restart them between jobs. Removing the package stops them.

## Watchdog

Four times in each WatchdogSec= (60 seconds), flowd sends a health check to its
own gRPC server, and reports to systemd only if the last one was answered. If
RPCs are not served or connections not accepted,
systemd aborts and restarts it. Ops do not run on the thread that serves RPCs
for long, so they cannot trip the watchdog.

## Data directory

Members of the group flowd share /var/lib/flowd/data with the service. What
flowd writes there is theirs to read and write. Relative paths in a graph start
there too.

TensorFlow programs make their directories with mode 0755, whatever the umask.
So that it can save there, flowd adds write permission for the group to a
set-group-ID directory of its group, if that can already read it. The unit
grants CAP_FOWNER for this. On NFS, or a file system without ACLs, the directory
needs *chmod g+w*.

## Sandbox

The service can write only to its own state directory, /var/lib/flowd/data and
/dev/shm. It cannot see /home or /tmp, and can open no device but NVIDIA's.
Another data directory needs *data-dir* in flowd.conf, access for the
user flowd, and this in *systemctl edit flowd@.service*:

```
[Service]
ReadWritePaths=/srv/checkpoints
```

For one beneath /home or /tmp, use BindPaths= instead, and for /home also
ProtectHome=tmpfs. The sandbox forbids loading kernel modules, so
flowd-nvidia.service loads NVIDIA's first, on a host that has them. CPUQuota=, CPUAffinity= and MemoryMax= set the
defaults of *--threads* and *--memory-limit* at the next start.

# LOG

The log goes to standard error, or with fields to the journal if that is where
standard error leads. Control characters in it are escaped.

A failed step is a warning with its first error, on its master and on the tasks
that the error reached. OUT_OF_RANGE and CANCELLED are routine, and logged only
at the debug level. At most 10 steps in 10 seconds are logged; the next entry
says how many were left out.

*FLOWD_TASK*
	On each entry once the settings are read, as in /job:ps/replica:0/task:0.

*FLOWD_SESSION*, *FLOWD_STEP*, *FLOWD_CODE*
	A failed step's session handle, id and error code, such as INVALID_ARGUMENT.
	Session and step are the same on all tasks.

# HEALTH CHECKS

Both ports serve grpc.health.v1. The services are "" for the whole task,
tensorflow.MasterService, tensorflow.WorkerService and flowd.Control. All are
SERVING, even while a peer is down, and NOT_SERVING once the task begins to stop.
*Watch* ends with that message.

On the plaintext port anyone may call *Check*. The request of a caller who is
not admitted is not read, so the answer is for the whole task, whatever service
it names. Such a connection is closed after 5 seconds.

# METRICS

*--metrics* serves GET /metrics over plain HTTP, to the callers whom the task
admits on its plaintext port; others get 403. So a Prometheus server must be in
*--allow*, or on the same host in the group flowd, and either also admits it to
the task. There are at most 64 connections, 16 from one host.

Each name begins with flowd\_.

*info*
	1, with the labels task and version.

*uptime_seconds*, *threads*, *memory_bytes*, *memory_limit_bytes*
	As in *flowctl status*.

*sessions*, *worker_sessions*
	Sessions of which this task is the master, and those of other masters.

*silent_peers*
	Tasks that this one waits for and that do not answer.

*step_duration_seconds*, *step_failures_total*
	A histogram of the steps of which this task was the master, and how many of
	them failed.

*step_part_duration_seconds*, *step_part_failures_total*
	The same for its parts of other masters' steps.

*received_bytes_total*, *sent_bytes_total*
	The bytes in gRPC messages.

*container_resources*, *container_bytes*
	What each shared container holds. Only the first 32 names since the start, of
	at most 128 bytes, get a label. The rest are summed under container="".

# ENVIRONMENT

*TF_CONFIG*
	The cluster and this task. See *flowd-cluster.json*(5).

*GOMP_SPINCOUNT*, *OMP_WAIT_POLICY*
	How long idle compute threads spin. With neither, flowd executes itself again
	with GOMP_SPINCOUNT=5000, about 100 microseconds.

*OMP_DYNAMIC*, *OMP_THREAD_LIMIT*, *OMP_MAX_ACTIVE_LEVELS*, *OMP_PROC_BIND*, *OMP_PLACES*, *GOMP_CPU_AFFINITY*
	flowd executes itself again without these, on the CPUs of all places. Use
	*--threads* and *taskset*(1) instead.

# EXIT STATUS

*0*
	Stopped by a signal, or the configuration is valid.

*1*
	A failure that may pass, such as a port or state directory that is in use.

*78*
	A flag or a file is bad.

# EXAMPLES

```
$ flowd --cluster_spec='local|localhost:2222' --job_name=local
flowd: Serving /job:local/replica:0/task:0 on 127.0.0.1:2222 and [::1]:2222
```

Find the steps that ran out of memory on this host:

```
$ journalctl FLOWD_CODE=RESOURCE_EXHAUSTED
```

# SEE ALSO

*flowctl*(1), *flowd.conf*(5), *flowd-cluster.json*(5), *flowd*(7)
