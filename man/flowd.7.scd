flowd(7)

# NAME

flowd - concepts, trust and setting up a cluster

# CONCEPTS

*Cluster, job, task*
	A cluster is a set of named jobs, such as ps and worker. A job is a set of
	numbered tasks, each with an address. One *flowd*(8) process is one task. Other
	tasks may be TensorFlow's own servers.

*Instance*
	A task that systemd runs: flowd@worker-2 is /job:worker/replica:0/task:2. A
	host may have several.

*Session, master*
	A TensorFlow program opens a session on one task, and gives it a graph. That
	task is the session's master: it splits the graph by device and sends each
	other task its part.

*Context*
	What a TensorFlow 2 program has on each task in place of a session. Its
	variables are private to it, and are freed when it is closed or the program
	has been silent for its keep-alive time.

*Step*
	One *Session.run*(), or one op or function call in a context. Its parts run on
	their tasks at once, and pass tensors to each other. The first error ends all
	of them.

*Container*
	Where a task keeps variables and queues. They outlive sessions and are shared
	between them, unless a session is isolated. They are only in memory: a reset
	or a restart loses them, and a reload does not. Save checkpoints.

*Data directory*
	Where graphs may read and write files. The task that holds a variable writes
	its part of a checkpoint and the program writes the rest, so all need the
	directory under the same path.

# TRUST

TensorFlow programs speak only plaintext and carry no credentials, and a graph
is a program. Whoever is admitted can read and change every variable and every
file in the data directories, use up the task's cores and memory, and have it
connect to other addresses. Whoever can read the network sees the tensors. Keep
a cluster on a network that you trust.

## Where a task listens

It listens on the address in its own cluster entry. localhost and loopback
addresses mean loopback only. It listens on all interfaces only with *--listen*,
or if the entry is a name that resolves to no outward address of this host, as
behind NAT or with a host name that is mapped to 127.0.1.1. A name that does not
resolve is tried again until it does.

## Who is admitted

A caller on the same host is judged by its user alone, which the kernel tells:
root, flowd's own user and members of the group flowd are admitted. The same
holds on the system bus, where other users may see only the status.

A caller on another host is admitted if that host is in the cluster or in
*--allow*. That admits every user of the host. Names are resolved again when a
caller matches none, or matches an answer that is over 30 seconds old. While the
name server is away, its last answers stand.

Others get PERMISSION_DENIED, with the setting that would admit them, before
their request is read. Health checks are open to all.

## Mutual TLS

With *tls-ca*, *tls-cert* and *tls-key*, a task also listens on its port plus
1000 (*tls-port-offset*), on the same addresses, except that 0.0.0.0 includes
IPv6 there. On that port a certificate from one of the authorities admits a
caller, from any host and as any user, and nothing else does. So use an authority
that issues nothing else. There are no revocation lists.

The task then calls every other task on that task's TLS port, including those in
a cluster that a program brings. The other's certificate must name the host of
its cluster entry. If TLS fails, the task treats the other as down and logs the
cause; it never tries plaintext. TensorFlow's own servers have no TLS, so list
them in *plaintext-peers*. With \* there, TLS is only for *flowctl*(1).

The plaintext port stays open under the rules above, since TensorFlow programs
need it. Their feeds and fetches are in the clear, so run a program on its
master's host, and close the plaintext port to other hosts with a firewall.

A reload applies new certificates to new connections, and tasks reconnect to
each other. Sessions and running steps carry on; only a call that is waiting for
a task that is down fails, with UNAVAILABLE. Callers that are connected stay so.
To change the authority, reload all tasks three times: trusting both, with new
certificates, and trusting only the new one. systemd does not hold the TLS port
during a restart.

This makes an authority, and a certificate for the host alpha:

```
key='-x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc'
openssl req $key -days 3650 -subj /CN=flowd -keyout ca.key -out ca.pem
openssl req $key -days 365 -subj /CN=alpha -CA ca.pem -CAkey ca.key \\
    -addext basicConstraints=CA:FALSE -addext subjectAltName=DNS:alpha \\
    -keyout alpha.key -out alpha.pem
```

Keep ca.key off the cluster, and put the rest in place on alpha. The user flowd
owns the key, because the group flowd has other members. Turning TLS on takes a
restart, which loses the variables.

```
alpha# install -m 644 ca.pem alpha.pem /etc/flowd
alpha# install -m 400 -o flowd alpha.key /etc/flowd
alpha# printf '%s\\n' 'tls-ca = ca.pem' 'tls-cert = alpha.pem' \\
    'tls-key = alpha.key' >>/etc/flowd/flowd.conf
alpha# systemctl restart flowd.target
```

Do the same on the other hosts, and let them reach each other's TLS ports.

## NCCL

While a group of GPUs uses NCCL, that library listens on TCP ports that the
kernel picks. It also uses shared memory, and InfiniBand if there is any. None
of this is encrypted, and the rules above do not apply to it. So a task with TLS
never uses NCCL, and nor does any group that it is in. *--nccl*=no has the same
effect.

The ports are on the interface that has the task's own address, which for a task
on loopback is loopback. If the task listens on all interfaces, NCCL picks one.
*NCCL_SOCKET_IFNAME* in the environment overrides both. NCCL's status port is
off unless *NCCL_RAS_ENABLE* is set.

## What a graph can reach

File ops stay beneath the data directories, even through symbolic links, and
never reach the state directory. No op runs a command or loads code. The service
adds a sandbox, which *flowd*(8) describes.

# INSTALLING

The Debian package sets up everything but the cluster. To build and install it,
run this as root in the source tree:

```
apt-get build-dep .
dpkg-buildpackage -b --no-sign
apt-get install ../flowd_*.deb
```

Purging it leaves /var/lib/flowd, the user flowd, and your own files in
/etc/flowd. To install without it:

```
./bootstrap
make -C build install
systemd-sysusers
systemd-tmpfiles --create flowd.conf
mkdir -p /etc/flowd
systemctl daemon-reload
systemctl reload dbus
```

That installs beneath /usr/local, and the bus policy in /etc/dbus-1/system.d.
systemd finds the service only there or with the prefix /usr.

# A CLUSTER OF THREE HOSTS

alpha is the parameter server, and beta and gamma are workers. The user ada runs
the training program on beta.

On each host, install flowd and write /etc/flowd/cluster.json:

```
{"cluster": {"ps": ["alpha:2222"], "worker": ["beta:2222", "gamma:2222"]}}
```

Let the hosts reach each other on port 2222. Mount a shared file system on
/var/lib/flowd/data, on which the group flowd has the same number everywhere and
may write. Then check the file and start the tasks, in any order:

```
alpha# flowd --check-config
alpha# systemctl enable --now flowd@ps-0
beta# systemctl enable --now flowd@worker-0
gamma# systemctl enable --now flowd@worker-1
beta# adduser ada flowd
```

Once ada has logged in again, she can run this:

```
import tensorflow.compat.v1 as tf

tf.disable_eager_execution()
with tf.device("/job:ps"):
    total = tf.get_variable("total", initializer=0.0)
with tf.device("/job:worker/task:1"):
    step = total.assign_add(tf.random.uniform([]))
saver = tf.train.Saver()
with tf.Session("grpc://beta:2222") as session:
    session.run(total.initializer)
    for _ in range(100):
        session.run(step)
    saver.save(session, "/var/lib/flowd/data/total")
```

*flowctl status* on any of the hosts shows the cluster.

To run the program on a host outside the cluster, add *allow =* _HOST_ to
/etc/flowd/flowd.conf on beta, and reload there.

To add a worker, append its address to the file on all hosts, run
*systemctl reload 'flowd@\*'* on the old ones, and start the new one. Sessions
that are opened from then on can use it.

# SEE ALSO

*flowd*(8), *flowctl*(1), *flowd.conf*(5), *flowd-cluster.json*(5)
