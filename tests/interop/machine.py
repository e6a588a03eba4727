"""Boots this machine's own systemd in a throw-away container that has only loopback, and builds the Debian package."""

import contextlib
import json
import os
import pathlib
import shutil
import signal
import subprocess
import sys

import pytest
from harness import BUILD, wait_until

SOURCE = pathlib.Path(__file__).parents[2]

# The root is a tmpfs with overlays, in a mount namespace that ends with the container.
BOOT = """
cd "$1"
mount -t tmpfs -o mode=755 tmpfs .
cd "$1"
for tree in usr etc var/lib/dpkg; do
    mkdir -p root/$tree upper/$tree work/$tree
    mount -t overlay -o lowerdir=/$tree,upperdir=upper/$tree,workdir=work/$tree overlay root/$tree
done
for link in /bin /sbin /lib*; do
    if [ -L "$link" ]; then cp -P "$link" root/; fi
done
rm -rf root/etc/systemd/system/* root/etc/flowd root/usr/sbin/policy-rc.d root/etc/resolv.conf
echo '127.0.0.1 localhost' >root/etc/hosts
: >root/etc/fstab
: >root/etc/machine-id
shift
exec systemd-nspawn -q -D root --register=no --keep-unit --private-network --console=pipe --link-journal=no "$@" \\
    -b -- systemd.unit=basic.target systemd.wants=dbus.service systemd.firstboot=off
"""

INTERPRETER = """
import json, os, signal, sys, traceback
names = {}
for line in sys.stdin:
    signal.alarm(60)  # TensorFlow waits for ever for a task that is down.
    try:
        exec(json.loads(line), names)
        print(json.dumps([names.pop("result", None), None]), flush=True)
    except Exception:
        print(json.dumps([None, traceback.format_exc()]), flush=True)
    signal.alarm(0)
os._exit(0)  # Closing a session would wait for ever for a server that has stopped.
"""


def run(*command, check=True, **options):
    done = subprocess.run([str(word) for word in command], capture_output=True, text=True, timeout=100, **options)
    assert not check or done.returncode == 0, f"{command}\n{done.stdout}{done.stderr}"
    return done


def require(*programs):
    if missing := [program for program in programs if not shutil.which(program)]:
        pytest.skip(f"needs {', '.join(missing)}, which ./bootstrap check installs")


def build_package(directory):
    """Runs debian/rules on the objects that are already built."""
    require("dh")
    tree = directory / "flowd"
    shutil.copytree(SOURCE / "debian", tree / "debian")
    shutil.copytree(SOURCE / "units", tree / "units")
    (tree / "build-debian").symlink_to(BUILD)
    (tree / "debian/debhelper-build-stamp").write_text("flowd\n")
    speed = {"DEB_BUILD_OPTIONS": "noautodbgsym", "DPKG_DEB_COMPRESSOR_LEVEL": "1"}
    run(
        "debian/rules",
        "binary",
        cwd=tree,
        env={**os.environ, **speed, "MAKEFLAGS": "prefix=/usr", "DEB_RULES_REQUIRES_ROOT": "no"},
    )
    (package,) = directory.glob("flowd_*.deb")
    return package


class Machine(contextlib.ExitStack):
    """`shared` appears as /mnt inside. Leaving the `with` block powers the container off."""

    def __init__(self, directory, shared):
        super().__init__()
        require("systemd-nspawn", "dbus-daemon", "nsenter")
        (directory / "mount").mkdir()
        if os.geteuid() != 0:
            pytest.skip("booting a container needs root")
        if (refusal := run("unshare", "--mount", "--net", "--pid", "--fork", "true", check=False)).returncode:
            pytest.skip(f"namespaces are not available: {refusal.stderr}")
        self.log = directory / "boot.log"
        binds = [f"--bind-ro={shared}:/mnt", f"--bind-ro={sys.prefix}:/opt/venv"]
        with self.log.open("w") as log:
            command = [
                "setpriv",
                "--pdeathsig=TERM",
                "unshare",
                "--mount",
                "sh",
                "-ec",
                BOOT,
                "sh",
                directory / "mount",
                *binds,
            ]
            self.nspawn = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        self.callback(self._power_off)
        with contextlib.ExitStack() as on_failure:
            on_failure.push(self)
            self.init = wait_until(self._find_init)
            wait_until(lambda: self.run("systemctl", "is-active", "dbus.service", check=False).returncode == 0)
            on_failure.pop_all()

    def _find_init(self):
        if self.nspawn.poll() is not None:
            pytest.skip(f"systemd-nspawn cannot boot here: {self.log.read_text()}")
        return run("pgrep", "--parent", self.nspawn.pid, "--exact", "systemd", check=False).stdout.strip()

    def _power_off(self):
        self.nspawn.terminate()
        try:
            self.nspawn.wait(20)
        except subprocess.TimeoutExpired:
            os.kill(int(self.init), signal.SIGKILL)
            self.nspawn.wait()

    def command(self, *words, user="root"):
        become = ["setpriv", f"--reuid={user}", f"--regid={user}", "--init-groups"]
        environment = ["env", "-i", "PATH=/usr/sbin:/usr/bin", "LANG=C.UTF-8", "NO_GCE_CHECK=true"]
        return ["nsenter", f"--target={self.init}", "--all", *become, *environment, *words]

    def run(self, *words, user="root", **options):
        return run(*self.command(*words, user=user), **options)

    def write(self, path, text):
        self.run("install", "-D", "--mode=644", "/dev/stdin", path, input=text)

    def python(self, user):
        """Returns a function that runs code in one lasting interpreter, and gives what it assigns to `result`."""
        command = self.command("/opt/venv/bin/python", "-c", INTERPRETER, user=user)
        process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        self.enter_context(process)

        def execute(code):
            print(json.dumps(code), file=process.stdin, flush=True)
            result, error = json.loads(process.stdout.readline())
            assert not error, error
            return result

        return execute
