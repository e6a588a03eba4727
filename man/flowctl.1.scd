flowctl(1)

# NAME

flowctl - inspect and control a flowd task

# SYNOPSIS

*flowctl* *--host* _HOST_:_PORT_ [_OPTION_...] _COMMAND_ [_ARGUMENT_...]

# DESCRIPTION

*flowctl* talks to one *flowd*(8) task, over gRPC on the port that TensorFlow
programs use. The task admits it by the same rules as those programs. Proxy
variables in the environment are ignored.

*session create*, *run*, *close* and *reset* use only TensorFlow's protocol, so
they also work on TensorFlow's own server.

# COMMANDS

*status*
	Show the task's name, addresses, uptime, threads, memory and cluster.

*ops*
	List the ops that the task can run, with their types; a dash means any
	type. With *--json*, each has its signature: arguments, attributes and
	defaults.

*session list*
	List the open sessions, with their clients and step counts.

*session show* _HANDLE_
	Show a session's settings, its cached plans (one for each combination of
	feeds, fetches and targets), and what each blocked op waits for.

*session create* *--graph* _FILE_
	Open a session and print its handle. _FILE_ is a binary GraphDef, as
	*tf.io.write_graph*(..., as_text=False) writes. The session stays open until
	it is closed.

*session run* _HANDLE_ _OPTION_...
	Run a step. It needs at least one *--fetch* or *--target*. Interrupting
	*flowctl* cancels the step.

*session close* _HANDLE_
	Close a session and cancel its running steps. Its variables stay in their
	containers, unless the session is isolated.

*session reset* [_CONTAINER_...]
	Close *every* session, and discard the variables and queues in these
	containers, or in the default one. This is *tf.Session.reset*().

*container list*
	List the containers, with how many resources and bytes each holds.

*container show* [_CONTAINER_]
	Show each resource in this container, or in the default one.

*graph check* _FILE_
	List the ops, and the types of ops, that flowd cannot run in a binary GraphDef,
	MetaGraphDef or SavedModel (its directory or saved_model.pb), with how many
	nodes each and three of their names. _NODE_@_FUNCTION_ is in a function.
	It needs no task: the verdict is that of the *flowd* installed beside *flowctl*.
	All nodes count, though a step fails only on those that it needs. What depends
	on shapes, on values or on a function's type parameters shows only in a step.

*session close* and *session reset* ask first if standard input is a terminal.

# OPTIONS

*-H*, *--host* _HOST_:_PORT_
	The task to talk to. Put an IPv6 address in brackets. A leading grpc:// is
	allowed.

*--tls-ca* _FILE_, *--tls-cert* _FILE_, *--tls-key* _FILE_
	Use mutual TLS, with these authorities, this certificate and its key, all in
	PEM format. *--host* then has the task's TLS port, by default its port plus
	1000, and a host that its certificate names. A failed handshake is status 3.

*-j*, *--json*
	Print one JSON object instead of tables. See *OUTPUT*.

*--timeout* _SECONDS_
	Give up on a call after this long; 0 means never. The default is never for
	*session create* and *session run*, and otherwise 30. An attempt to connect
	is given 5 seconds.

*-y*, *--yes*
	Do not ask before closing or resetting.

*-h*, *--help*
	List the commands, or the options of one.

*--version*
	Print the version.

## Options of session run

A _TENSOR_ is a node's name, with :_N_ for an output other than the first.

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

The protocol limits a graph, the feeds of a step, and its fetches to 2 GiB each.
A saved file, in which every string is as long as the longest, may have 8 GiB.

# OUTPUT

Tables and JSON come from the same fields. Tables round their numbers and may
change, so scripts should use *--json*, where sizes are in bytes and times in
seconds. The keys are the field names in proto/control.proto and
proto/master.proto. *session run* gives "fetches", each with "name", "dtype",
"shape" and perhaps "value" and "file", and with *--repeat* also "timing".

What JSON cannot hold is a string: "NaN", "Infinity", "-Infinity", and integers
from 2^63 up. A complex number is [real, imaginary]. A byte that is not UTF-8
appears as \\xNN, and in tables and errors so does a control character.

# EXIT STATUS

*0*
	Success.

*1*
	The task reported an error, a file could not be read or written, or the
	question was not answered with yes.

*2*
	The command line is wrong.

*3*
	The task cannot be reached, or is stopping.

*4*
	A session, container, node or op does not exist.

*5*
	The task refuses this caller or this request.

*6*
	The time ran out.

*7*
	*graph check* found nodes that flowd cannot run.

# EXAMPLES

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
NAME  KIND      DTYPE  SHAPE     BYTES  STATE
w     variable  float  [2,2]  16 bytes  initialized
```

# SEE ALSO

*flowd*(8)
