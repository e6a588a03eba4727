"""Deals a seeded sequence of faults to a working cluster. The seed fixes what strikes where, but not the timing."""

import collections
import contextlib
import faulthandler
import os
import pathlib
import random
import shutil
import tempfile
import time
import traceback

from . import faults
from .activities import Barriers, Keys, Reducing, all_activities
from .invariants import PATIENCE, expect
from .testbed import PEER_TIMEOUT, Testbed

VERIFY_KEYS_EVERY = 10


class Campaign:
    def __init__(self, testbed, seed):
        self.testbed, self.random = testbed, random.Random(seed)
        self.activities = all_activities(testbed)
        self.training = self.activities[0]
        self.dealt, self.recoveries = collections.Counter(), []

    def of_kind(self, kind):
        return [activity for activity in self.activities if isinstance(activity, kind)]

    def wait_for(self, what, condition, invariant="hang"):
        deadline = time.monotonic() + PATIENCE
        while True:
            for task in self.testbed.tasks:
                task.check_alive()
            for activity in self.activities:
                activity.check()
            if result := condition():
                return result
            expect(time.monotonic() < deadline, invariant, f"waited {PATIENCE} s for {what}")
            time.sleep(0.02)

    def await_progress(self):
        """The first success may be of an attempt from before."""
        for activity, goal in [(each, each.successes + 2) for each in self.activities]:
            self.wait_for(activity.name, lambda a=activity, goal=goal: a.successes >= goal, "no recovery")

    def await_call(self, moment):
        event = next(each.calling[moment] for each in self.activities if moment in each.calling)
        event.clear()
        event.wait(PATIENCE)
        time.sleep(self.random.uniform(0, 0.003))

    def deal(self, fault, second):
        """A fault is lifted after a moment, or once it has been felt. A `second` strikes another task meanwhile."""
        task, other = self.random.sample(self.testbed.tasks, 2)
        moment = self.random.choice(["step", "save", "collective", "barrier", "key"])
        seconds = self.random.uniform(0, 1.5 * PEER_TIMEOUT)
        until_felt = not second and self.random.random() < 0.6
        blows = [(fault, task, other), *([(second, other, task)] if second else [])]
        described = " and ".join(f"{kind.__name__} of {victim.name}" for kind, victim, _ in blows)
        print(f"{self.dealt.total() + 1}: {described} (beside {other.name}) in a {moment}", end="")
        print(", until it is felt" if until_felt else f", for {seconds:.1f} s")

        self.await_call(moment)
        with contextlib.ExitStack() as stack:
            felt = [stack.enter_context(kind(self, *tasks)) for kind, *tasks in blows]
            end = time.monotonic() + seconds
            self.wait_for(f"the {described} to be felt", felt[0] if until_felt else lambda: time.monotonic() > end)
        lifted = time.monotonic()
        self.await_progress()
        self.recoveries.append(time.monotonic() - lifted)
        self.dealt.update(kind.__name__ for kind, *_ in blows)

    def verify_keys(self):
        for keys in self.of_kind(Keys):
            keys.verify()

    def deal_all(self, count, kinds):
        """Each kind comes alone first, and all come equally often as the first of a pair."""
        deck = []
        while (so_far := self.dealt.total()) < count:
            deck = deck or self.random.sample(kinds, len(kinds))
            fault = deck.pop()
            in_pair = len(kinds) <= so_far < count - 1 and self.random.random() < 0.3
            pairs = in_pair and fault in [*faults.OF_A_TASK, faults.full_disk]
            self.deal(fault, self.random.choice(faults.OF_A_TASK) if pairs else None)
            if len(self.recoveries) % VERIFY_KEYS_EVERY == 0:
                self.verify_keys()

    def wind_up(self):
        """Closing every session must leave nothing, though many were closed while a task could not be told."""
        for activity in self.activities:
            activity.stopping.set()
        servers = [task.server for task in self.testbed.tasks]

        def leftovers():
            for server in servers:
                for session in server.json("session", "list")["sessions"]:
                    server.ctl("--yes", "session", "close", session["handle"], check=False)
            return any(activity.is_alive() for activity in self.activities) or any(
                server.json("status")["worker_sessions"] for server in servers
            )

        self.wait_for("all sessions to be gone", lambda: not leftovers(), "leak")
        self.verify_keys()
        for activity in self.activities:
            if getattr(activity, "session", None):
                activity.close(activity.session)
        for task in self.testbed.tasks:
            task.stop()

    def record_scene(self):
        with (self.testbed.directory / "scene").open("w", buffering=1) as scene:
            faulthandler.dump_traceback(scene)
            for activity in self.activities:
                print(f"The last error of {activity.name}: {activity.last_error}", file=scene)
            for task in filter(lambda task: task.server, self.testbed.tasks):
                print(f"\n== {task.name}", task.host.run("ss", "-tno").decode(), sep="\n", file=scene)
                for verb in "status", "step list", "collective list", "barrier list", "session list":
                    print(task.server.ctl("--timeout=5", *verb.split(), check=False).stdout, file=scene)

    def report(self):
        print(f"{self.dealt.total()} faults:", ", ".join(f"{n} {kind}" for kind, n in sorted(self.dealt.items())))
        reductions, barriers = (self.of_kind(kind)[0].successes for kind in (Reducing, Barriers))
        keys = sum(len(each.acknowledged) for each in self.of_kind(Keys))
        print(
            f"Checked: step {self.training.state[0]}, {self.training.saves} saves, {self.training.restores} restores,"
        )
        print(f"  {reductions} pairs of all-reduces, {barriers} barriers, {keys} keys")
        times = sorted(self.recoveries)
        print(f"All work had resumed after {times[len(times) // 2]:.1f} s (median), {times[-1]:.1f} s (worst)")


def run(count, seed, names):
    directory = pathlib.Path(tempfile.mkdtemp(prefix="flowd-faults-"))
    print(f"Seed {seed}. After a failure the logs stay in {directory}")
    with Testbed(directory) as testbed:
        campaign = Campaign(testbed, seed)
        try:
            for activity in campaign.activities:
                activity.start()
            campaign.await_progress()
            campaign.deal_all(count, [fault for fault in faults.ALL if not names or fault.__name__ in names])
            campaign.wind_up()
        except Exception:
            traceback.print_exc()
            campaign.record_scene()
            # TensorFlow would wait for ever to close its sessions. The tasks end with their namespace.
            os._exit(1)
    campaign.report()
    shutil.rmtree(directory)
