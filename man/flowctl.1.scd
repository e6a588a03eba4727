flowctl(1)

# NAME

flowctl - inspect and control a flowd task

# SYNOPSIS

*flowctl* [*--instance* _JOB_*-*_INDEX_ | *--host* _HOST_:_PORT_] [_OPTION_...] _COMMAND_ [_ARGUMENT_...]

# DESCRIPTION

*flowctl* talks to one *flowd*(8) task: by default to an instance on this host,
over the system bus, and with *--host* to any task, over gRPC on the port that
TensorFlow programs use. Output and errors are the same either way. *status*,
*device list*, *task list*, *barrier list* and *show*, and the *step* commands cover
the whole cluster, since the task asks the others; it waits one second for each.

The task admits *flowctl* by the same rules as TensorFlow programs, so on its
own host root, its own user and the group *flowd*. On the bus other users may
run *status*. Proxy variables in the environment are ignored.

*session create*, *run*, *signatures*, *close* and *reset* use only TensorFlow's
protocol, so with *--host* they also work on TensorFlow's own server.

# COMMANDS THAT LOOK

*status*
	Show the task's addresses, uptime, threads, memory and step counts, and a row
	for each task of its cluster. A task is *up*, *down*, or *refusing* to admit
	this one, and its server is *flowd* or *stock*, TensorFlow's own. Memory is
	what tensors and graphs take; the rest of the process counts against flowd's
	*--memory-limit* too.

*step list*
	List the running steps, longest first, each with the root cause of its wait,
	and the 32 latest that failed or took a second or more. Each task remembers 16
	of either kind. Unseen tasks are down or stock: a wait can be followed as far as
	one of them, but not into it.

*step show* _ID_
	Show the chain of waits that leads to the cause, and the step's part on each
	task. Of several waits, one for a queue comes first, then one for an unseen
	task, then the oldest. A step that has ended keeps only each part's longest
	wait, if that was over 0.1 s.

*top* [*--seconds* _SECONDS_] [*--repeat* _COUNT_]
	Watch the task for _SECONDS_, by default 1 and at most 600, and show its steps
	per second, their latency, its traffic, and the 15 nodes that computed longest.
	Its parts of other masters' steps count as steps. On a terminal this repeats
	until it is interrupted; otherwise, and with *--json*, it runs once.

*trace* _FILE_ [*--steps* _COUNT_] [*--seconds* _SECONDS_]
	Save a timeline of the next _COUNT_ steps that succeed, by default 3, as JSON
	for Perfetto or chrome://tracing. It waits _SECONDS_ for them, by default 30 and
	at most 600, and stops early at 200,000 ops. Ask the steps' master to get the
	ops of all their tasks, stock ones too, each on its own host's clock. An op in a
	loop shows once, with its total time, and a blocked op includes its wait.

	Ops are timed only while *top* or *trace* runs, and only in steps that begin
	and succeed meanwhile.

*collective list*
	List the collectives that are pending anywhere in the cluster: their group
	and instance keys, how many members have joined, for how long the first has
	waited, and who is missing.

*collective show* _GROUP_ _INSTANCE_
	Show each member of a pending collective as *joined* or *missing*, and for
	how long. A member is *unseen* if its task is down or is not flowd, and no
	flowd has heard from it. Until a group has formed its members are not
	known, so the other tasks of the same jobs are listed instead. Put *--*
	before a negative key.

*barrier list* [*--group* _GROUP_]
	List the open barriers of all groups (see *GROUPS*), with the time left and the
	first tasks that are missing. Then the 32 rounds of each group that ended last,
	with their slowest task: the last to arrive, or those that never did. A leader
	forgets those when it restarts. flowd:all-tasks and flowd:shutdown are where a
	job's processes wait for each other at its start and its end.

*barrier show* _BARRIER_ [*--group* _GROUP_]
	Show the barrier's open round, or else its last: who is missing and when each
	was last heard from, and who arrived, how long after the first.

*kv get* _KEY_ [*--wait*] [*--file* _FILE_] [*--group* _GROUP_]
	Print the key's value and a newline, escaped only on a terminal, or save exactly
	the value in _FILE_. With *--wait*, wait until the key is set.

*kv list* [_DIRECTORY_] [*--group* _GROUP_]
	List all keys, or those beneath _DIRECTORY_/, with the values that have at
	most 256 bytes.

*task list* [*--group* _GROUP_]
	List the tasks of all groups as *connected*, *registering* (it waits to be let
	in), *failed* or *disconnected*, and when each was last heard from. A stock task
	is always disconnected in the cluster's group. "Trouble" says why the task that
	*flowctl* talks to is not registered.

*device list*
	List the devices of all tasks. For the task that answers, it also says why
	there is no GPU or one has failed, and how much of its cards' memory it
	holds for tensors.

*ops*
	List the ops that the task can run, with their types; a dash means any
	type. GPU says whether the op works on a card's tensors without fetching
	them. With *--json*, each has its signature: arguments, attributes and
	defaults.

*session list*
	List the open sessions, with their clients and step counts.

*session show* _HANDLE_
	Show a session's settings, its cached plans (one for each combination of
	feeds, fetches and targets), and what each blocked op waits for.

*session signatures* _HANDLE_
	List the tensors of each signature of a session's SavedModel. A tensor's role is
	*input*, *optional* (an input with a default) or *output*, and a size of -1
	means any. A sparse argument has the parts _NAME_.indices, .values and
	.dense_shape; a ragged or other composite one has _NAME_.0, _NAME_.1 and so on.

*context list*
	List the eager contexts, one for each TensorFlow 2 program that uses the task. A
	context is closed once it has been idle for its keep-alive time. Its steps are
	single ops and function calls, and show in *step list* too.

*context show* _CONTEXT_
	Show what a context is running, its 100 largest handles (variables, tables,
	iterators and plain tensors), and the 100 cached plans that have taken longest.

*container list*
	List the task's containers, with how many resources and bytes each holds.
	Those of isolated sessions are private and do not show.

*container show* [_CONTAINER_]
	Show each resource in this container, or in the default one.

*container dump* [_CONTAINER_] _NAME_ _FILE_ [*--device* _DEVICE_]
	Save the variable _NAME_ as .npy, as it is between two updates. _DEVICE_, such
	as CPU:1, is needed only if several devices have a variable of that name.

*graph check* _FILE_
	List the ops, and the types of ops, that flowd cannot run in a binary GraphDef,
	MetaGraphDef or SavedModel (its directory or saved_model.pb), with how many
	nodes each and three of their names. _NODE_@_FUNCTION_ is in a function.
	It needs no task: the verdict is that of the *flowd* installed beside *flowctl*.
	All nodes count, though a step fails only on those that it needs. What depends
	on shapes, on values or on a function's type parameters shows only in a step.

# COMMANDS THAT CHANGE

Those that cancel, close or reset ask first if standard input is a terminal.

*step cancel* _ID_
	End a step on all its tasks. Its client gets CANCELLED, and updates that the
	step has made stay. The task logs who asked.

*barrier wait* _BARRIER_ [*--tasks* _TASKS_]
	Arrive as the task that *flowctl* talks to, and wait until all tasks of the
	cluster have, or those in _TASKS_: jobs, or tasks as _JOB_-_INDEX_, with commas
	between them. All callers must name the same tasks. When the *--timeout* of any
	of them passes, all fail with status 6 and the names of the missing. A wait that
	is interrupted no longer counts. Once a round has ended, the name can be used again.

*barrier cancel* _BARRIER_ [*--group* _GROUP_]
	Fail all who wait at the barrier. The task logs who asked.

*kv put* _KEY_ [_VALUE_] [*--file* _FILE_] [*--overwrite*]
	Set the key to _VALUE_ or to the contents of _FILE_, of at most 256 MiB. Without
	*--overwrite* it fails if the key exists, so exactly one of several callers wins.

*kv increment* _KEY_ [_AMOUNT_]
	Add _AMOUNT_, by default 1, to a decimal value, or to 0 if there is none, and
	print the sum. Put *--* before a negative amount.

*kv delete* _KEY_
	Remove the key and all beneath _KEY_/, if there are any.

*task reset* _TASK_ [*--group* _GROUP_]
	Disconnect a task and forget its failure, so that any process may take its
	place. _TASK_ is _JOB_-_INDEX_, or a JAX process's number. A live flowd rejoins
	at once, but a job's process fails at its next heartbeat. The task logs who asked.

*session create* *--graph* _FILE_
	Open a session and print its handle. _FILE_ is a binary GraphDef, as
	*tf.io.write_graph*(..., as_text=False) writes. The session stays open until
	it is closed.

*session create* *--saved-model* _DIR_ [*--tags* _TAG_,...]
	Load a SavedModel of TensorFlow 1 or 2 and print its session's handle. This
	restores its variables and runs its init or main op with its assets. The task
	reads the files, so _DIR_ must be in one of the task's data directories and hold a
	binary saved_model.pb; a relative _DIR_ starts from *flowctl*'s working directory.
	*--tags* picks the graph that has exactly these tags. The default is the only
	graph, or else *serve*.

	The session is isolated: it shares no variable or table with another, and closing
	it frees them. Ops that were exported for a GPU may run on a CPU.

*session run* _HANDLE_ _OPTION_...
	Run a step. It needs *--signature*, *--fetch* or *--target*. Interrupting
	*flowctl* cancels the step.

*session close* _HANDLE_
	Close a session and cancel its running steps. Its variables stay in their
	containers, unless the session is isolated.

*session reset* [_CONTAINER_...]
	Close *every* session, and discard the variables and queues in these
	containers, or in the default one. This is *tf.Session.reset*().

*context close* _CONTEXT_
	Close a context on this task, cancel what it runs and free its variables, without
	waiting for it to expire. The task logs who asked.

*container reset* [_CONTAINER_]
	Discard the variables and queues in this container, or in the default one, on
	this task alone. Sessions stay open. The task logs who asked.

# GROUPS

Barriers, keys and tasks belong to a group. *cluster* is that of the flowds, kept
by *flowd*'s *--leader*. *jax* and *tensorflow* are the jobs that a flowd
coordinates. Without *--group*, *barrier list*, *barrier show* and *task list* cover
all groups, and the other commands mean *cluster*. Those reach a job's group if
the task that *flowctl* talks to leads it, or else the cluster's leader does.

Calls about the cluster's group wait, until *--timeout*, for a leader that is down.
They carry on across its restart, and no change is lost or made twice. That does not
hold for a *flowctl* that talks to the leader itself, which ends with status 3.

# OPTIONS

*-i*, *--instance* _JOB_*-*_INDEX_
	The instance to talk to, as in flowd@worker-2. It is needed if this host has
	several.

*-H*, *--host* _HOST_:_PORT_
	The task to talk to, over gRPC. Put an IPv6 address in brackets. A leading grpc:// is
	allowed.

*--tls-ca* _FILE_, *--tls-cert* _FILE_, *--tls-key* _FILE_
	Use mutual TLS, with these authorities, this certificate and its key, all in
	PEM format. *--host* then has the task's TLS port, by default its port plus
	1000, and a host that its certificate names. A failed handshake is status 3.

*-j*, *--json*
	Print one JSON object instead of tables. See *OUTPUT*.

*--timeout* _SECONDS_
	Give up on a call after this long; 0 means never. The default is never for
	*session create*, *session run*, *container dump*, *barrier wait* and
	*kv get --wait*, and otherwise 30, plus the time
	that *top* or *trace* may watch. An attempt to connect is given 5 seconds.

*-y*, *--yes*
	Do not ask before cancelling, closing or resetting.

*-h*, *--help*
	List the commands, or the options of one.

*--version*
	Print the version.

*--complete* _WORD_...
	As the first argument: print what the last word could become. The bash and zsh
	completions use it, and so offer instances, sessions, steps, containers,
	variables, signatures, barriers, keys and tasks too.

## Options of session run

A _TENSOR_ is a node's name, with :_N_ for an output other than the first.

*--signature* _NAME_
	Run a signature of the session's SavedModel, such as serving_default. A _TENSOR_ is
	then the name of one of its inputs or outputs, and feeds must have its types and
	shapes. Without *--fetch*, every output is printed.

*--feed* _TENSOR_=_FILE_
	Feed a tensor from a .npy file, whose type must be the tensor's. Repeatable.

*--fetch* _TENSOR_[=_FILE_]
	Print a tensor's type and shape, and its value if it has at most 256
	elements and 4096 bytes of strings. With _FILE_, save it as .npy too.
	Repeatable.

*--target* _NODE_
	Run a node for its effect. Repeatable.

*--repeat* _COUNT_
	Run the step this many times, stopping at a failure, and report the last
	results and the times. A time is one whole call without the files. The first
	includes connecting and planning.

# NPY FILES

Versions 1.0, 2.0 and 3.0 are read, in either byte order and in C or Fortran
order. They may hold booleans, integers, floats of up to 64 bits, complex
numbers, byte strings, or Unicode strings, which are fed as UTF-8. Pickled
objects, records, dates and .npz archives are refused.

Strings are saved as byte strings. One that ends in a zero byte is refused,
since NumPy would drop that byte. bfloat16 is saved as float32. Resource and
variant tensors cannot be fetched.

Each destination is checked before the step runs. It is written under a
temporary name and then renamed, so it must be a regular file, and a failure
leaves the old contents.

The protocol limits a graph, the feeds of a step, its fetches, and a dumped
variable to 2 GiB each.
A saved file, in which every string is as long as the longest, may have 8 GiB.

# OUTPUT

Tables and JSON come from the same fields. Tables round their numbers and may
change, so scripts should use *--json*, where sizes are in bytes and times in
seconds. The keys are the field names in proto/control.proto and
proto/master.proto. *session run* gives "fetches", each with "name", "dtype",
"shape" and perhaps "value" and "file", and with *--repeat* also "timing".

What JSON cannot hold is a string: "NaN", "Infinity", "-Infinity", and integers
from 2^63 up. So is a step's id. What is not known is null. A complex number
is [real, imaginary]. A byte that is not UTF-8 appears as \\xNN, and in tables and
errors so does a control character.

# D-BUS

Each task on the bus has the name *org.flowd.Task1.*_JOB_*-*_INDEX_, in which a
byte other than a letter, a digit, \_ or -, and a digit at the start, is spelt
\_XX in hexadecimal. Its object is /org/flowd/Task1, with two interfaces that
*busctl introspect* lists.

*org.flowd.Task1*
	The methods behind the commands, with one argument for each field of the
	request and the response. TensorFlow's own messages, such as graphs and tensors,
	are serialised into arrays of bytes. Control characters in text are escaped. An
	answer may have 24 MiB.

	The properties are the fields of *status*. *Sessions* and *FailedSteps* signal
	their changes, at most ten times a second. The signal *StepsFailed* has the
	number of new failures, and *Stopping* comes before the task leaves.

*org.flowd.Packed1*
	The same methods for programs. Request and response are each one protobuf
	message in a variant: an array of bytes, or a memfd that is sealed against
	writing and resizing. *flowctl* uses this one, since it takes 2 GiB and still
	works between different versions.

Errors are named after gRPC's codes, as in org.flowd.Error.NotFound. Every user
may read the properties, receive the signals, and call *GetStatus* and
*ListTasks*. A step or a wait ends when its caller leaves the bus.

# EXIT STATUS

*0*
	Success.

*1*
	The task reported an error, a file could not be read or written, or the
	question was not answered with yes.

*2*
	The command line is wrong, or does not say which of several instances is meant.

*3*
	The task or its leader cannot be reached, or is stopping.

*4*
	A session, context, step, container, variable, node, op, model, signature, barrier,
	key or task does not exist.

*5*
	The task refuses this caller or this request.

*6*
	The time ran out.

*7*
	*graph check* found nodes that flowd cannot run.

# EXAMPLES

Ask any task why a job is stuck. Some columns are left out here.

```
$ flowctl -i worker-0 step list
ID                 WORK      STATE     TIME  CAUSE
22490890794593067  result:0  waiting  1.2 s  /job:ps/replica:0/task:1 waits for elements in queue 'batches'
$ flowctl -i ps-0 step show 22490890794593067
Chain:
TASK                          NODE                 WAITS FOR
/job:worker/replica:0/task:0  edge_1_squared/recv  tensor 'edge_1_squared' from /job:ps/replica:0/task:0/device:CPU:0
/job:ps/replica:0/task:0      edge_0_take/recv     tensor 'edge_0_take' from /job:ps/replica:0/task:1/device:CPU:0
/job:ps/replica:0/task:1      take                 elements in queue 'batches'
```

Let a script on each worker wait for data that one of them prepares:

```
$ flowctl kv put claim $HOSTNAME && prepare && flowctl kv put data /mnt/set-7
$ train $(flowctl kv get --wait data)
$ flowctl barrier wait trained --tasks worker --timeout 600
```

Read a property without *flowctl*:

```
$ busctl get-property org.flowd.Task1.worker-0 /org/flowd/Task1 org.flowd.Task1 Sessions
i 1
```

Open a session, initialise its variable, and run a step:

```
$ alias ctl='flowctl --host localhost:2222'
$ handle=$(ctl session create --graph model.pb)
$ ctl session run $handle --target init
$ ctl session run $handle --feed x=x.npy --fetch y=y.npy
NAME  DTYPE  SHAPE   VALUE       FILE
y     float  [1, 2]  [[2.5, 4]]  y.npy
```

See what that left in the default container:

```
$ ctl container show
     Name: worker
Resources: 1
    Bytes: 16 bytes

Resources:
NAME  KIND      DTYPE  SHAPE     BYTES  STATE        DEVICE
w     variable  float  [2,2]  16 bytes  initialized  CPU:0
```

Serve a SavedModel:

```
$ handle=$(ctl session create --saved-model /srv/models/ranker)
$ ctl session signatures $handle
SIGNATURE        ROLE    NAME   DTYPE  SHAPE    TENSOR
serving_default  input   x      float  [-1, 2]  serving_default_x:0
serving_default  output  score  float  [-1]     StatefulPartitionedCall:0
$ ctl session run $handle --signature serving_default --feed x=x.npy
NAME   DTYPE  SHAPE  VALUE
score  float  [1]    [6.5]
```

# SEE ALSO

*flowd*(8), *flowd*(7), *busctl*(1)
