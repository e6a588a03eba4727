import os
import pty
import re
import select
import shutil
import subprocess

import pytest
import tensorflow.compat.v1 as tf
from buses import SOURCE, Bus
from harness import BUILD, Flowd, wait_until

SCRIPTS = SOURCE / "ctl/completion"
SHELLS = {
    "bash": (["bash", "--norc", "--noprofile", "-i"], f". {SCRIPTS}/flowctl"),
    "zsh": (["zsh", "-f", "-i"], f"fpath+={SCRIPTS}; autoload compinit; compinit -u -D"),
}


@pytest.mark.parametrize("shell", SHELLS)
def test_completion_in_a_real_shell(tmp_path, shell):
    if not shutil.which(shell):
        pytest.skip(f"{shell} is not installed")
    with tf.container("model"):
        variable = tf.Variable(1, name="layer/weights")
        hostile = tf.FIFOQueue(1, tf.int32, shared_name="layer/w$(date)").size()
    (tmp_path / "my-graph.pb").touch()
    command, set_up = SHELLS[shell]
    keyboard, terminal = pty.openpty()
    screen = bytearray()

    def shows(pattern):
        while select.select([keyboard], [], [], 0)[0]:
            screen.extend(os.read(keyboard, 65536))
        return re.search(pattern, screen.decode())

    def completed(text):
        """Types the line, and then has the shell print it instead of running it."""
        screen.clear()
        os.write(keyboard, f"flowctl {text}\x01echo GOT: \x05 :END\n".encode())
        return wait_until(lambda: shows(r"[\r\n]GOT: flowctl (.*) :END\r\n"))[1]

    with Bus().start(), Flowd(tmp_path, "--bus") as task:
        task.session().run([variable.initializer, hostile])
        (session,) = task.json("session", "list")["sessions"]
        environment = {**os.environ, "PATH": f"{BUILD}:{os.environ['PATH']}", "TERM": "vt100", "HOME": str(tmp_path)}
        options = {"stdin": terminal, "stdout": terminal, "stderr": terminal, "cwd": tmp_path, "env": environment}
        with subprocess.Popen(["setsid", "--ctty", *command], **options) as process:
            try:
                os.write(keyboard, f"{set_up}; bindkey -e; echo RE''ADY\n".encode())
                wait_until(lambda: shows("READY"))
                assert completed("-i lo\tste\tca\t--y\t") == "-i local-0 step cancel --yes"
                assert completed(f"-H {task.address} ses\tsh\t\t").endswith(f"session show {session['handle']}")
                assert completed("conta\td\tm\tl\t") == "container dump model layer/weights"
                assert completed("session create --g\tmy\t") == "session create --graph my-graph.pb"
            finally:
                process.kill()
                os.close(keyboard)
                os.close(terminal)
