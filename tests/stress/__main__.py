"""The long tests. docs/reliability.md says what they do."""

import argparse
import os
import pathlib
import sys

from bench import hosts
from examples.local_cluster import exit_on_signals


def enter_own_machine():
    """A network, mounts and processes of its own, which all end with this program."""
    if hosts.INSIDE not in os.environ:
        unshare = ["unshare", "--net", "--pid", "--mount-proc", "--kill-child"]
        os.execvpe("unshare", [*unshare, *sys.orig_argv], {**os.environ, hosts.INSIDE: "1"})
    hosts.enter_own_network()


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.stress", description=__doc__)
    tests = parser.add_subparsers(dest="test", required=True)
    faults = tests.add_parser("faults", help="break a working cluster again and again; needs root")
    faults.add_argument("--count", type=int, default=200)
    faults.add_argument("--seed", type=int, default=1)
    faults.add_argument("--kinds", nargs="+", metavar="KIND", help="only these faults")
    soak = tests.add_parser("soak", help="check that long use leaves nothing behind")
    soak.add_argument("--rounds", type=int, default=100, help="each has 10,000 steps")
    soak.add_argument("--minutes", type=float, default=20, help="the least time to spread them over")
    options = parser.parse_args()

    sys.stdout.reconfigure(line_buffering=True)
    sys.path.append(str(pathlib.Path(__file__).parents[1] / "interop"))
    if options.test == "faults":
        enter_own_machine()
    exit_on_signals()
    import conftest  # noqa: F401 (It sets TensorFlow up, which takes too long to do before the restart.)

    from . import campaign, soak

    if options.test == "faults":
        campaign.run(options.count, options.seed, options.kinds)
    else:
        soak.run(options.rounds, options.minutes)


main()
