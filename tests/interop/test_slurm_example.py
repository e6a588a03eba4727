"""examples/slurm, with loopback addresses for nodes and stand-ins for Slurm's commands."""

import json
import os
import pathlib
import signal
import subprocess

from harness import BUILD, free_port

SCRIPT = pathlib.Path(__file__).parents[2] / "examples/slurm/cluster.sbatch"
STAND_INS = {
    "scontrol": "printf '127.0.0.%s\\n' 1 2 3",
    "srun": 'while [ "${1#--}" != "$1" ]; do shift; done; exec "$@"',
}
PROGRAM = 'flowctl --json --host "$FLOWD_TARGET" session create --graph graph.pb > session.json'


def test_the_program_finds_a_running_cluster(tmp_path, graph):
    for name, body in STAND_INS.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
        (tmp_path / name).chmod(0o755)
    (tmp_path / "graph.pb").write_bytes(graph.as_graph_def().SerializeToString())
    environment = {
        "PATH": f"{tmp_path}:{BUILD}:{os.environ['PATH']}",
        "TMPDIR": tmp_path,
        "FLOWD_PORT": str(free_port()),
        "SLURM_JOB_ID": "7",
        "SLURM_JOB_NODELIST": "node[1-3]",
        "SLURM_SUBMIT_DIR": tmp_path,
    }
    with subprocess.Popen([SCRIPT, "sh", "-c", PROGRAM], cwd=tmp_path, env=environment, start_new_session=True) as job:
        try:
            assert job.wait(30) == 0
        finally:
            os.killpg(job.pid, signal.SIGTERM)  # As Slurm does when the script ends.
    # A session opens only once every task has answered under its own name.
    assert json.loads((tmp_path / "session.json").read_text())["session_handle"]
