"""The work that goes on during faults. Each activity has a thread, checks every answer, and recovers as a job would."""

import collections
import contextlib
import itertools
import shutil
import threading
import time

import grpc
import numpy as np
import tensorflow.compat.v1 as tf
from wire import field, parse

from .invariants import PATIENCE, Violation, expect

PAUSE = 0.02
# What a job survives. Any other code would end it.
TRANSIENT = (tf.errors.UnavailableError, tf.errors.AbortedError)


class Activity(threading.Thread):
    """`attempt` does one piece of the work, or raises the error that it met."""

    def __init__(self, name, master=None, needs=()):
        super().__init__(name=name, daemon=True)
        self.master, self.needs = master, needs
        self.successes = self.failures = 0
        self.last_error = self.violation = None
        self.attempted_at = time.monotonic()
        self.stopping = threading.Event()
        self.calling = collections.defaultdict(threading.Event)

    def run(self):
        while not self.stopping.wait(PAUSE):
            self.attempted_at = time.monotonic()
            try:
                self.attempt()
                self.successes += 1
            except (tf.errors.OpError, grpc.RpcError) as error:
                self.last_error = error
                self.failures += 1
                if not self.stopping.is_set() and not self.survives(error):
                    self.violation = Violation(f"fatal error: {self.name} met {type(error).__name__}: {error}")
                    return
            except Exception as error:
                self.violation = error
                return

    def check(self):
        if self.violation:
            raise self.violation
        waited = time.monotonic() - self.attempted_at
        expect(waited < PATIENCE, "hang", f"{self.name} has had no answer for {waited:.0f} s")

    def awaits_members(self):
        return False

    def survives(self, error):
        if isinstance(error, grpc.RpcError):
            return error.code() == grpc.StatusCode.UNAVAILABLE
        return isinstance(error, TRANSIENT)


class SessionActivity(Activity):
    """Opens a new session after each failure."""

    session = None

    def attempt(self):
        try:
            if not self.session:
                config = tf.ConfigProto(device_filters=[task.device for task in self.filters])
                config.graph_options.rewrite_options.disable_meta_optimizer = True
                self.session = tf.Session(self.master.target, self.graph, config)
                self.recover()
            self.advance()
        except tf.errors.OpError:
            threading.Thread(target=self.close, args=[self.session], daemon=True).start()
            self.session = None
            raise

    @staticmethod
    def close(session):
        with contextlib.suppress(tf.errors.OpError):
            session.close()

    def recover(self):
        pass


class Training(SessionActivity):
    """Integer weights on two ps tasks, updated by both workers, so that each step has exactly one right result."""

    LENGTH = 20_000

    def __init__(self, testbed):
        super().__init__("training", testbed.workers[0], testbed.tasks)
        self.filters, self.directory = testbed.tasks, testbed.disk / "data"
        self.first = (np.int32(0), np.arange(self.LENGTH, dtype=np.int32), np.ones(self.LENGTH, np.int32))
        with tf.Graph().as_default() as self.graph:
            self.variables = []
            for value, task in zip(self.first, [*testbed.ps[:1], *testbed.ps], strict=True):
                with tf.device(task.device):
                    self.variables.append(tf.Variable(value, use_resource=True))
            old = [variable.read_value() for variable in self.variables]
            new = []
            for index, worker in enumerate([*testbed.workers[:1], *testbed.workers]):
                with tf.device(worker.device):
                    new.append(self.update(*old)[index])
            with tf.control_dependencies(new):
                self.train = [variable.assign(value) for variable, value in zip(self.variables, new, strict=True)]
            self.initialize = tf.global_variables_initializer()
            self.saver = tf.train.Saver(sharded=True, max_to_keep=None)
        self.numbers = itertools.count()
        self.prefix, self.saved = None, []  # The last finished checkpoint, and the states that it may hold.
        self.saves = self.restores = 0

    @staticmethod
    def update(step, left, right):
        return step + np.int32(1), left * np.int32(3) + right + step, right * np.int32(5) + left

    @staticmethod
    def same(actual, expected):
        return all(map(np.array_equal, actual, expected))

    def survives(self, error):
        return super().survives(error) or isinstance(error, tf.errors.ResourceExhaustedError)

    def recover(self):
        if not self.prefix:
            self.session.run(self.initialize)
            self.state = self.first
            return
        try:
            self.session.run(
                self.saver.saver_def.restore_op_name, {self.saver.saver_def.filename_tensor_name: self.prefix}
            )
        except tf.errors.OpError as error:
            expect(self.survives(error), "lost checkpoint", f"{self.prefix}: {error.message}")
            raise
        self.state = self.session.run(self.variables)
        right = any(self.same(self.state, saved) for saved in self.saved)
        expect(
            right, "lost checkpoint", f"{self.prefix} holds values that were not saved there, of step {self.state[0]}"
        )
        self.restores += 1

    def advance(self):
        for _ in range(2):
            self.calling["step"].set()
            actual, self.state = self.session.run(self.train), self.update(*self.state)
            expect(self.same(actual, self.state), "wrong value", f"after step {self.state[0]}")
        self.save()

    def save(self):
        """Two of three overwrite the last checkpoint, which may then hold either state until they finish."""
        number = next(self.numbers)
        prefix = self.prefix if number % 3 and self.prefix else f"{self.directory}/{number}/model"
        if prefix == self.prefix:
            self.saved.append(self.state)
        self.calling["save"].set()
        self.session.run(self.saver.saver_def.save_tensor_name, {self.saver.saver_def.filename_tensor_name: prefix})
        self.prefix, self.saved = prefix, [self.state]
        self.saves += 1
        for old in self.directory.iterdir():
            if prefix != f"{old}/model":
                shutil.rmtree(old, ignore_errors=True)


class Reducing(SessionActivity):
    """One member of two all-reduces, a direct one and a ring. The sum shows which attempt each member brought."""

    LENGTHS = 8, 50_000

    def __init__(self, members, rank):
        super().__init__(f"all-reduce on {members[rank].name}", members[rank], members)
        self.filters, self.rank, self.size = [members[rank]], rank, len(members)
        self.attempts = itertools.count(1)
        self.partners = [np.zeros(self.size) for _ in self.LENGTHS]
        with tf.Graph().as_default() as self.graph, tf.device(members[rank].device):
            self.number = tf.placeholder(tf.int64, [])
            self.sums = [
                tf.raw_ops.CollectiveReduceV2(
                    input=self.number * np.concatenate([np.eye(self.size, dtype=int)[rank], np.arange(length)]),
                    group_size=self.size,
                    group_key=1,
                    instance_key=length,
                    ordering_token=[],
                    merge_op="Add",
                    final_op="Id",
                )
                for length in self.LENGTHS
            ]

    def awaits_members(self):
        """A group that has ended between two steps forms anew, and rightly waits until all its members are there."""
        return "the group has" in self.master.server.ctl("collective", "list", check=False).stdout

    def advance(self):
        number = next(self.attempts)
        self.calling["collective"].set()
        for index, total in enumerate(self.session.run(self.sums, {self.number: number})):
            numbers, rest = np.split(total, [self.size])
            right = numbers[self.rank] == number and np.array_equal(rest, numbers.sum() * np.arange(len(rest)))
            expect(right, "wrong value", f"attempt {number} of {self.name} gave {total}")
            fresh = all(numbers > self.partners[index])
            expect(fresh, "wrong value", f"{self.name} merged the attempts {numbers} after {self.partners[index]}")
            self.partners[index] = numbers


class Barriers(Activity):
    """All tasks meet, one of them late. A wait that fails is made again, as a restarted script would."""

    def __init__(self, testbed):
        super().__init__("barriers")
        self.calls = [task.control() for task in testbed.tasks]
        self.numbers = itertools.count()

    def attempt(self):
        number = next(self.numbers)

        def arrive(control):
            return control.method("WaitAtBarrier").future(field(1, f"b{number}"), wait_for_ready=True)

        late = self.calls[number % len(self.calls)]
        waits = {control: arrive(control) for control in self.calls if control is not late}
        time.sleep(PAUSE if number % 50 else 1)  # Now and then long enough even for a busy machine.
        early = any(wait.done() and not wait.exception() for wait in waits.values())
        expect(not early, "wrong value", f"the barrier b{number} let a task pass before the last had come")
        self.calling["barrier"].set()
        waits[late] = arrive(late)
        # One who was cut off may have passed without hearing of it.
        unbroken, passed = set(waits), False
        while unbroken or not passed:
            time.sleep(PAUSE / 4)
            for control, wait in list(waits.items()):
                if not wait.done():
                    continue
                unbroken.discard(control)
                if error := wait.exception():
                    expect(self.survives(error), "fatal error", f"the barrier b{number} met {error}")
                    self.failures += 1
                    waits[control] = arrive(control)
                passed |= not error
        for wait in waits.values():
            wait.cancel()


class Keys(Activity):
    """Sets keys and counts up, through one task."""

    def __init__(self, task):
        super().__init__(f"keys through {task.name}")
        self.control, self.directory = task.control(), task.name
        self.numbers = itertools.count()
        self.acknowledged = []
        self.count = self.unanswered = 0

    def call(self, method, *fields):
        return parse(self.control.method(method)(b"".join(fields), wait_for_ready=True))

    def attempt(self):
        key = f"{self.directory}/{next(self.numbers)}"
        self.calling["key"].set()
        self.call("PutKey", field(1, key), field(2, key[::-1]))
        self.acknowledged.append(key)
        self.unanswered += 1
        count = int(self.call("IncrementKey", field(1, f"count/{self.directory}"), field(2, 1))[1][0])
        expect(count > self.count, "lost key", f"{self.name} counted {count} after {self.count}")
        expect(count <= self.count + self.unanswered, "wrong value", f"{self.name} counted {count} after {self.count}")
        # A call that got no answer may still be carried out later.
        self.count, self.unanswered = count, self.count + self.unanswered - count
        time.sleep(PAUSE)

    def verify(self):
        """Every key that has ever been acknowledged. It is for when no fault is under way."""
        keys = list(self.acknowledged)
        rows = map(parse, self.control("ListKeys", field(1, self.directory)).get(1, []))
        stored = {row[1][0].decode(): row[3][0].decode() for row in rows}
        missing = [key for key in keys if stored.get(key) != key[::-1]]
        expect(not missing, "lost key", f"{len(missing)} are gone or changed, such as {missing[:3]}")


def all_activities(testbed):
    members = [*testbed.workers, testbed.ps[1]]
    reducing = [Reducing(members, rank) for rank in range(len(members))]
    return [Training(testbed), *reducing, Barriers(testbed), *map(Keys, testbed.tasks)]
