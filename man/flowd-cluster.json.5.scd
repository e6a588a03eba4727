flowd-cluster.json(5)

# NAME

flowd-cluster.json - the jobs and tasks of a flowd cluster

# SYNOPSIS

/etc/flowd/cluster.json

# DESCRIPTION

The file is JSON in UTF-8, in the format of TensorFlow's TF_CONFIG variable. All
hosts can have the same copy. *flowd*(8) reads it when it starts and reloads. A
syntax error or a repeated key is reported with its line and column.

*"cluster"*
	An object from job name to tasks. The tasks are a list of addresses, where the
	position is the index and null is a gap, or an object from index to address.

*"task"*
	Optional: {"type": _JOB_, "index": _INDEX_}, the task that reads the file.
	*--instance*, *--job_name* and *--task_id* override it.

Other keys are ignored.

A job name has no space and none of /:;\*. To be part of a unit's name, it may
have only ASCII letters, digits, hyphens, underscores and dots. A cluster may
have 100000 tasks.

An address is _HOST_:_PORT_, with an IPv6 address in brackets. It decides where
the task listens, and the hosts of all addresses are admitted: see *flowd*(7).
With port 0 the system picks one, and other tasks cannot find the task.

Two habits of launchers are understood. A task of the job "evaluator" that is
not in "cluster" listens on localhost, port 0. If "task" names a "ps" and that
job lists one address, the address is that task's, whatever its index.

# EXAMPLE

```
{
  "cluster": {
    "ps": ["alpha:2222"],
    "worker": {"0": "beta:2222", "2": "[fd00::7]:2222"}
  }
}
```

This has the instances ps-0, worker-0 and worker-2.

# SEE ALSO

*flowd*(8), *flowd.conf*(5), *flowd*(7)
