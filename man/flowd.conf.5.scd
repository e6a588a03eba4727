flowd.conf(5)

# NAME

flowd.conf - settings of the flowd instances on a host

# SYNOPSIS

/etc/flowd/flowd.conf

# DESCRIPTION

Each line is _KEY_ = _VALUE_, a section header, or empty. A key is the name of a
*flowd*(8) flag without the dashes. The file is optional.

Lines before the first header apply to all instances. Those under [_JOB_]
override them for that job's tasks, and those under [_JOB_-_INDEX_] for one
task, wherever the sections stand. Flags override the file.

An unknown key or a bad value, in any section, is an error with the file and
line. A section that is not in the cluster is a warning. Check the file with
*flowd --check-config*.

# SYNTAX

- A comment starts with # or ; at the start of a line or after a space.
- A value may be in single or double quotes, which keep spaces, # and ;. There
  are no escapes, variables or continued lines.
- In a key, case does not matter, and an underscore is a hyphen.
- A switch is yes, true, on, 1, no, false, off or 0. Its key alone means yes.
- A relative path starts from the directory of this file.
- A repeatable key adds to what came before. *allow*, *listen* and
  *plaintext-peers* also take several items, with commas or spaces between them.
  For other keys the last line counts.
- An empty value returns a list, a path or a name to its default.
- The file is UTF-8, with any kind of line end.

# KEYS

*flowd*(8) describes each under its flag.

A reload applies these:

- *allow*
- *cluster-file*
- *log-level*
- *plaintext-peers*
- *tls-ca*
- *tls-cert*
- *tls-key*

These take a restart:

- *bus*
- *client-timeout*
- *collective-leader*
- *coordinated-jobs*
- *cpu-devices*
- *data-dir*
- *gpu-memory-fraction*
- *gpu-module*
- *gpus*
- *heartbeat-timeout*
- *idle-timeout*
- *isa*
- *isolate-sessions*
- *jax-processes*
- *leader*
- *listen*
- *max-call-depth*
- *max-decompressed-size*
- *max-graph-nodes*
- *max-image-pixels*
- *max-loop-depth*
- *max-message-depth*
- *max-message-size*
- *max-pending-calls*
- *max-sessions*
- *max-tensor-rank*
- *max-tensor-size*
- *memory-limit*
- *metrics*
- *nccl*
- *operation-timeout-ms*
- *peer-timeout*
- *recoverable-tasks*
- *shared-memory*
- *soft-placement*
- *state-dir*
- *tf32*
- *threads*
- *tls-port-offset*

# EXAMPLE

```
allow = 10.0.8.0/24  # Where the training programs run.

[worker]
threads = 8
memory-limit = 24G

[worker-2]
log-level = debug
```

# SEE ALSO

*flowd*(8), *flowd-cluster.json*(5), *flowd*(7)
