"""A pytest plug-in that turns what the interop tests run and write into seeds for each fuzz target."""

import collections
import hashlib
import os
import pathlib
import re
import struct

import numpy as np
import pytest

CORPUS = pathlib.Path(os.environ["FUZZ_CORPUS"])
MOST_BYTES = 8192
MANY_FLOATS = 64
MOST_NODES = 60
MOST_RUNS = 40
MOST_ALIKE = 2

saved = collections.Counter()


def save(target, content, kind, most=MOST_ALIKE):
    path = CORPUS / target / f"seed-{hashlib.sha1(content).hexdigest()}"
    if len(content) <= MOST_BYTES and saved[target, kind] < most and not path.exists():
        saved[target, kind] += 1
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)


def needed(roots, feeds):
    """The ops that `roots` need, or None if they are too many."""
    found, pending = set(), list(roots)
    while pending and len(found) <= MOST_NODES:
        if (op := pending.pop()) not in found:
            found.add(op)
            pending += [tensor.op for tensor in op.inputs if tensor.name not in feeds] + op.control_inputs
    return None if pending else found


def without_identity(op):
    while op.type == "Identity" and set(op.control_inputs) <= {op.inputs[0].op}:
        op = op.inputs[0].op
    return op


class Seed:
    """A graph that needs no feeds and no files: each node that nothing reads is a step."""

    def __init__(self, roots, ops, feeds):
        import tensorflow.compat.v1 as tf

        self.tf, self.graph, self.files = tf, tf.GraphDef(), {}
        self.graph.versions.producer = roots[0].graph.graph_def_versions.producer
        ops = sorted(ops, key=lambda op: op._id)
        names = {op: f"n{index}" for index, op in enumerate(ops)}
        for op in ops:
            self.add_op(op, names, feeds)
        for root in roots if len(roots) > 1 else []:
            self.add("NoOp", f"^{names[root]}")
        self.add_functions(roots[0].graph)
        self.write_files_first()

    def add(self, op, *inputs):
        return self.graph.node.add(name=f"m{len(self.graph.node)}", op=op, input=inputs)

    def add_constant(self, value, dtype):
        node = self.add("Const")
        node.attr["dtype"].type = dtype.as_datatype_enum
        value = np.asarray(value, dtype.as_numpy_dtype)
        shortened = dtype.is_floating and MANY_FLOATS < value.size < MOST_BYTES  # The last one fills the rest.
        given = value.ravel()[: MANY_FLOATS // 2] if shortened else value
        node.attr["value"].tensor.CopyFrom(self.tf.make_tensor_proto(given, dtype, value.shape))
        return node.name

    def add_op(self, op, names, feeds):
        inputs = [
            self.add_constant(feeds[tensor.name], tensor.dtype.base_dtype)
            if tensor.name in feeds
            else f"{names[tensor.op]}:{tensor.value_index}"
            for tensor in op.inputs
        ]
        inputs += [f"^{names[before]}" for before in op.control_inputs]
        node = self.graph.node.add(name=names[op], op=op.type, input=inputs)
        for key, value in op.node_def.attr.items():
            if not key.startswith("_") and key != "metadata":
                node.attr[key].CopyFrom(value)

    def add_functions(self, graph):
        pending = list(self.graph.node)
        unused = {function.cached_definition.signature.name: function for function in graph._functions.values()}
        for node in pending:
            called = [named.name for value in node.attr.values() for named in (value.func, *value.list.func)]
            for name in {node.op, *called} & unused.keys():
                self.graph.library.function.append(unused.pop(name).cached_definition)
                function = self.graph.library.function[-1]
                for field in "attr", "arg_attr":
                    function.ClearField(field)
                pending += function.node_def

    def strings(self):
        return [node.attr["value"].tensor.string_val for node in self.graph.node if node.op == "Const"]

    def write_files_first(self):
        for strings in self.strings():
            for index, text in enumerate(strings):
                if re.fullmatch(rb"/[\w/.*-]+/[\w.*-]+", text):
                    strings[index] = name = os.path.basename(text)
                    if os.path.isfile(text) and os.path.getsize(text) < MOST_BYTES:
                        self.files[name] = pathlib.Path(os.fsdecode(text)).read_bytes()
        count = len(self.graph.node)
        for file in self.files.items():
            self.add("WriteFile", *(self.add_constant(text, self.tf.string) for text in file))
        self.graph = self.tf.GraphDef(
            node=self.graph.node[count:] + self.graph.node[:count],
            library=self.graph.library,
            versions=self.graph.versions,
        )

    def save(self, kind):
        content = self.graph.SerializeToString(deterministic=True)
        save("ops", content, kind)
        if self.graph.library.function or sum(node.op != "Const" for node in self.graph.node) > 4:
            save("graph", content, kind, 1)
        for node in self.graph.node:
            if node.op == "Const":
                tensor = node.attr["value"].tensor
                save("tensor", tensor.SerializeToString(), (tensor.dtype, bool(tensor.tensor_content)))
        texts = [*self.files.values(), *(text for strings in self.strings() for text in strings)]
        for target, pattern in ("example", "Parse.*Example"), ("csv", "CSV"), ("records", "TFRecord"):
            for text in texts if re.search(pattern, kind) else []:
                save(target, text, len(text).bit_length(), 20)
        for text in texts if "ParseTensor" in kind else []:
            save("tensor", text, "parsed", 50)


def record(session, fetches, feed_dict):
    """A seed for each fetch, after the earlier ones of the session that share state with it."""
    from tensorflow.python.client.session import _FetchHandler

    history = session.__dict__.setdefault("fuzz_history", [])
    feeds = session.__dict__.setdefault("fuzz_feeds", {})
    feeds.update({key.name: value for key, value in (feed_dict or {}).items() if hasattr(key, "op")})
    with session.graph.as_default():
        handler = _FetchHandler(session.graph, fetches, {})
    for root in dict.fromkeys([without_identity(tensor.op) for tensor in handler.fetches()] + handler.targets()):
        own = needed([root], feeds) or set()
        state = {op for op in own if op._is_stateful}
        earlier = [past for past, touched in history if touched & state]
        roots = [*earlier[:3], *earlier[3:][-2:], root]
        if state and len(history) < MOST_RUNS:
            history.append((root, state))
        if own and (ops := needed(roots, feeds)):
            kind = f"{sorted({op.type for op in ops})} {[tensor.dtype.name for tensor in root.inputs]} {len(roots) > 3}"
            if saved["ops", kind] < MOST_ALIKE and saved["tried", kind] < 4 * MOST_ALIKE:
                saved["tried", kind] += 1
                Seed(roots, ops, feeds).save(kind)


def save_file(path):
    content = path.read_bytes()
    data = path.with_suffix(".data-00000-of-00001")
    if path.suffix == ".index" and data.is_file():
        save("checkpoint", struct.pack("<H", len(content)) + content + data.read_bytes(), len(content))
    elif path.suffix == ".npy":
        save("npy", content, content[:24])
    elif path.suffix in (".conf", ".json"):
        save("config", content, len(content))


@pytest.fixture(autouse=True)
def record_seeds(monkeypatch, request):
    import tensorflow.compat.v1 as tf

    run = tf.Session.run

    def run_and_record(session, fetches, feed_dict=None, *rest, **options):
        try:
            if session.sess_str:
                record(session, fetches, feed_dict)
        except (TypeError, ValueError, OverflowError):
            pass  # Some tests misuse the client on purpose, and some feeds are too large for a message.
        return run(session, fetches, feed_dict, *rest, **options)

    monkeypatch.setattr(tf.Session, "run", run_and_record)
    directory = request.getfixturevalue("tmp_path") if "tmp_path" in request.fixturenames else None
    yield
    for path in directory.rglob("*") if directory else []:
        if path.is_file() and path.stat().st_size < MOST_BYTES:
            save_file(path)
