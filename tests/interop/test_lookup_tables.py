import numpy as np
import pytest
import tensorflow.compat.v1 as tf
from harness import Flowd, assert_same, random_array
from op_cases import Case, check_cases, check_failures

ops = tf.raw_ops
TYPES = [(tf.int64, tf.float32), (tf.int32, tf.int32), (tf.string, tf.int64), (tf.int64, tf.string)]


def column(numbers, dtype):
    numbers = np.asarray(numbers)
    if dtype == tf.string:
        return np.vectorize(lambda n: b"key-%d" % n * (n % 3 + 1), [object])(numbers)
    return numbers.astype(dtype.as_numpy_dtype)


def mutable(style, key, value):
    if style == "dense":
        empty, deleted = column([-1, -2], key)
        return tf.lookup.experimental.DenseHashTable(key, value, column(7, value), empty, deleted, 4, name="t")
    return tf.lookup.experimental.MutableHashTable(key, value, column([7, 8] if style == "vectors" else 7, value), "t")


def initializer(path, key=-2, value=-1, types=(tf.string, tf.int64), **more):
    return tf.lookup.TextFileInitializer(str(path), types[0], key, types[1], value, **more)


@pytest.mark.parametrize("style", ["scalars", "vectors", "dense"])
def test_a_mutable_table_acts_like_a_dictionary(shared_server, rng, style):
    for key, value in TYPES:
        table = mutable(style, key, value)
        keys, values = tf.placeholder(key, [None]), tf.placeholder(value)
        insert, remove, find = table.insert(keys, values), table.remove(keys), table.lookup(keys)
        default, model = [7, 8] if style == "vectors" else 7, {}
        with shared_server.session(isolate_session_state=True) as session:
            for _ in range(30):
                chosen = rng.integers(0, 200, rng.integers(1, 60)) * 8
                if rng.random() < 0.5:
                    new = rng.integers(0, 99, (len(chosen), *np.shape(default)))
                    session.run(insert, {keys: column(chosen, key), values: column(new, value)})
                    model.update(zip(chosen, new, strict=True))
                else:
                    session.run(remove, {keys: column(chosen, key)})
                    model = {k: v for k, v in model.items() if k not in chosen}
                everything = np.arange(200) * 8
                found = session.run(find, {keys: column(everything, key)})
                assert_same(found, column([model.get(k, default) for k in everything], value))
            assert session.run(table.size()) == len(model)


@pytest.mark.parametrize("style", ["scalars", "vectors", "dense", "dense pairs"])
@pytest.mark.parametrize("key", [tf.int64, tf.string])
def test_checkpoints_move_both_ways(shared_server, style, key):
    numbers = np.arange(300) * 32
    if style == "dense pairs":
        markers, keys = column([[-1, -1], [-2, -1]], key), column(np.stack([numbers, numbers + 1], 1), key)
        table = tf.lookup.experimental.DenseHashTable(key, tf.float32, 7.0, *markers, 4)
    else:
        table, keys = mutable(style, key, tf.float32), column(numbers, key)
    values = column(np.stack([numbers] * 2, 1) if style == "vectors" else numbers, tf.float32)
    steps = [table.insert(keys, values), table.remove(keys[::3])]
    fetches, saver = [table.lookup(keys), table.size()], tf.train.Saver()
    path = str(shared_server.log.parent / f"table-{style}-{key.name}")
    config = tf.ConfigProto(isolate_session_state=True)
    for writer, reader in (shared_server.target, ""), ("", shared_server.target):
        with tf.Session(writer, config=config) as session:
            for step in steps:
                session.run(step)
            written = session.run(fetches)
            saver.save(session, path, write_meta_graph=False)
        with tf.Session(reader, config=config) as session:
            saver.restore(session, path)
            assert_same(session.run(fetches), written)
            assert written[1] == 200


def test_a_stale_copy_of_a_key_is_dropped_on_import(shared_server):
    table = mutable("dense", tf.int64, tf.int64)
    one = np.array([1], np.int64)
    with tf.Session() as stock:
        for step in table.insert([1, 9], [1, 2]), table.remove(one), table.insert(one * 9, one * 3):
            stock.run(step)
        keys, values = stock.run(table.export())
    assert (keys == 9).sum() == 2
    with shared_server.session(isolate_session_state=True) as session:
        unshaped = {
            "keys": tf.placeholder_with_default(keys, None),
            "values": tf.placeholder_with_default(values, None),
        }
        session.run(ops.LookupTableImportV2(table_handle=table.resource_handle, **unshaped))
        assert session.run([table.size(), table.lookup(one * 9)[0]]) == [1, 3]
        session.run(table.remove(one * 9))
        assert session.run(table.lookup(one * 9)) == [7]


@pytest.mark.parametrize("version", ["", "V2"])
def test_static_tables_in_both_forms(compare, version):
    def build(keys, values, wanted, initialize=True):
        table = getattr(ops, "HashTable" + version)(key_dtype=tf.string, value_dtype=tf.int64)
        ready = getattr(ops, "InitializeTable" + version)(table_handle=table, keys=keys, values=values)
        with tf.control_dependencies([ready] * initialize):
            found = getattr(ops, "LookupTableFind" + version)(
                table_handle=table, keys=wanted, default_value=np.int64(-1)
            )
            return found, getattr(ops, "LookupTableSize" + version)(table_handle=table)

    keys, wanted = column([1, 2, 1], tf.string), column([[2, 5], [1, 1]], tf.string)
    compare(build, keys, np.array([3, 4, 3]), wanted)
    for values in [3, 4, 5], [3, 4], [[3, 4, 3]]:
        compare.fails(build, keys, np.array(values), wanted)
    compare.fails(lambda *inputs: build(*inputs, False), keys, np.array([3, 4, 3]), wanted)


@pytest.mark.parametrize(
    "saved", [b"a\nb c\nd\n", b"a\nb c\nd", b"\xef\xbb\xbfa\r\nb c\r\nd\r\n", b"a\rb c\rd\r", b"a\nb c\nd\n\n\n"]
)
def test_a_vocabulary_as_editors_save_it(shared_server, saved):
    path = shared_server.log.parent / "vocabulary.txt"
    path.write_bytes(saved)
    table = tf.lookup.StaticHashTable(initializer(path), -1)
    with shared_server.session(isolate_session_state=True) as session:
        session.run(table.initializer)
        assert list(session.run(table.lookup(tf.constant(["d", "a", "b c", "b"])))) == [2, 0, 1, -1]


@pytest.mark.parametrize(
    ("saved", "options", "cause"),
    [
        (b"a\n\nb\n", {}, "line 2 is empty"),
        ("a\nb\n".encode("utf-16"), {}, "UTF-16"),
        (b"a\nb\n", {"vocab_size": 3}, "only 2 lines"),
        (b"a\t1\nb\n", {"key": 0, "value": 1}, "Line 2: Invalid number of columns"),
        (b"a\t1\nb\t1,5\n", {"key": 0, "value": 1}, "Line 2: '1,5' is not a valid int64"),
        (b"a\nb\na\n", {}, "Entry 1 .* same key 'a'"),
    ],
)
def test_a_bad_vocabulary_names_the_cause(shared_server, saved, options, cause):
    path = shared_server.log.parent / "bad.txt"
    path.write_bytes(saved)
    table = tf.lookup.StaticHashTable(initializer(path, **options), -1)
    with shared_server.session(isolate_session_state=True) as session:
        with pytest.raises(tf.errors.OpError, match=f"bad.txt.*{cause}"):
            session.run(table.initializer)
        assert session.run(table.size()) == 0


def test_columns_and_remapping(compare, shared_server):
    old, new = shared_server.log.parent / "old.txt", shared_server.log.parent / "new.txt"
    old.write_text("a,1.5,7\nb, -2e3 ,8\nc,4,9\n")
    new.write_text("x\nc,4,9\ny\na,1.5,7\n")

    def build():
        found = []
        for more in {"value": 1, "types": (tf.string, tf.float32)}, {"value_index_offset": 5, "vocab_size": 2}:
            table = tf.lookup.StaticHashTable(initializer(old, 0, delimiter=",", **more), -1)
            with tf.control_dependencies([table.initializer]):
                found.append(table.lookup(tf.constant(["c", "b", "a"])))
        files = {"new_vocab_file": str(new), "old_vocab_file": str(old)}
        return found, ops.GenerateVocabRemapping(**files, new_vocab_offset=1, num_new_vocab=3)

    compare(build)


def test_a_saved_matrix_is_remapped(compare, shared_server, rng):
    path = str(shared_server.log.parent / "embedding")
    tf.Session().run(
        ops.SaveV2(
            prefix=path, tensor_names=["m"], shape_and_slices=[""], tensors=[random_array(rng, [4, 3], tf.float32)]
        )
    )

    def case(rows, columns, fresh):
        remappings = np.array(rows, np.int64), np.array(columns, np.int64)
        names = np.array(path, object), np.array("m", object)
        fresh = np.arange(fresh, dtype=np.float32)
        return Case("LoadAndRemapMatrix", *names, *remappings, fresh, num_rows=len(rows), num_cols=len(columns) or 3)

    check_cases(compare, [case([3, -1, 0], [], 3), case([1, -1], [2, -1, 0, 1], 5)])
    check_failures(compare, [case([3, -1], [], 2), case([3, -1], [], 4)])


def test_tables_are_shown_and_count_against_the_limit(tmp_path):
    table = tf.lookup.experimental.MutableHashTable(tf.int64, tf.float32, np.zeros(256, np.float32), name="big")
    count = tf.placeholder(tf.int64, [])
    insert = table.insert(tf.range(count), tf.ones([count, 256]))
    with Flowd(tmp_path, "--memory-limit=64M") as server:
        session = server.session()
        session.run(insert, {count: 1000})
        with pytest.raises(tf.errors.ResourceExhaustedError, match="table cannot grow"):
            session.run(insert, {count: 30_000})
        assert session.run(table.size()) == 1000
        shown = server.ctl("container", "show", "local").stdout
        assert all(part in shown for part in ("big", "table", "mutable, int64 keys", "1000")), shown
