"""Checkpoints move both ways between flowd and TensorFlow, and survive what goes wrong."""

import pathlib
import resource
import subprocess

import numpy as np
import pytest
import tensorflow.compat.v1 as tf
from harness import Flowd, assert_same, free_port, random_array

TYPES = ["float16", "bfloat16", "float32", "float64", "complex64", "complex128", "bool", "string"]
TYPES += [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
TASK = "/job:local/replica:0/task:0"


def run(target, build):
    with tf.Graph().as_default(), tf.Session(target) as session:
        return session.run(build())


def save(target, prefix, names, tensors, slices=None):
    slices = slices or [""] * len(names)
    run(
        target,
        lambda: tf.raw_ops.SaveV2(prefix=str(prefix), tensor_names=names, shape_and_slices=slices, tensors=tensors),
    )


def restore(target, prefix, names, types, slices=None):
    slices = slices or [""] * len(names)
    return run(
        target,
        lambda: tf.raw_ops.RestoreV2(prefix=str(prefix), tensor_names=names, shape_and_slices=slices, dtypes=types),
    )


def merge(target, parts, prefix, **options):
    parts = [str(part) for part in parts]
    run(
        target,
        lambda: tf.raw_ops.MergeV2Checkpoints(checkpoint_prefixes=parts, destination_prefix=str(prefix), **options),
    )


def contents(directory):
    return {path.name: path.is_file() and path.read_bytes() for path in directory.iterdir()}


@pytest.fixture(params=["to stock", "from stock"])
def ends(request, server):
    """The writer's target and the reader's."""
    return (server.target, "") if request.param == "to stock" else ("", server.target)


def test_every_type(ends, tmp_path, rng):
    arrays = [random_array(rng, shape, dtype) for dtype in TYPES for shape in [(), (3, 0), (2, 3, 4)]]
    arrays += [rng.random(3_000_001, np.float32), np.array([rng.bytes(700_000), b"", b"x" * 200], object)]
    names = [f"layer/é{i}" for i in range(len(arrays))]
    types = [tf.as_dtype(array.dtype) for array in arrays]
    save(ends[0], tmp_path / "model", names, arrays)
    restored = restore(ends[1], tmp_path / "model", names, types)
    assert_same([np.asarray(got, array.dtype) for got, array in zip(restored, arrays, strict=True)], arrays, 0)


def test_an_index_of_several_blocks(ends, tmp_path):
    names = [f"{i}/{'long' * 500}" for i in range(300)]
    save(ends[0], tmp_path / "model", names, list(range(300)))
    assert restore(ends[1], tmp_path / "model", names, [tf.int32] * 300) == list(range(300))


def test_another_partitioning(ends, tmp_path, rng):
    whole = rng.random((9000, 6), np.float32)
    saved = {"0,63:-": whole[:63], "63,8200:0,2": whole[63:8263, :2], "63,8200:2,4": whole[63:8263, 2:]}
    saved["8263,737:0,6"] = whole[8263:]
    name = b"odd\x00\xffname"
    parts = [tmp_path / "parts" / str(i) for i in range(len(saved))]
    for part, (spec, array) in zip(parts, saved.items(), strict=True):
        save(ends[0], part, [name], [array], [f"9000 6 {spec}"])
    merge(ends[0], parts, tmp_path / "model")
    assert not (tmp_path / "parts").exists()
    wanted = {"": whole, "9000 6 -:1,3": whole[:, 1:4], "9000 6 60,8300:-": whole[60:8360], "9000 6 0,63:-": whole[:63]}
    restored = restore(ends[1], tmp_path / "model", [name] * 4, [tf.float32] * 4, list(wanted))
    assert_same(restored, list(wanted.values()), 0)


def test_slices_of_strings_and_of_whole_tensors(server, tmp_path, rng):
    text = random_array(rng, (4, 3), tf.string)
    save("", tmp_path / "model", ["a", "a", "b"], [text[:1], text[1:], text], ["4 3 0,1:-", "4 3 1,3:-", ""])
    restored = restore(server.target, tmp_path / "model", ["a", "b"], [tf.string] * 2, ["4 3 -:1,2", "4 3 1,2:-"])
    assert_same(restored, [text[:, 1:], text[1:3]])


@pytest.mark.parametrize("master", ["flowd", "stock"])
@pytest.mark.parametrize("sharded", [False, True])
@pytest.mark.parametrize("use_resource", [False, True])
def test_saver_on_a_cluster(tmp_path, rng, master, sharded, use_resource):
    ports = [free_port() for _ in range(3)]
    jobs = {"ps": [f"127.0.0.1:{port}" for port in ports[:2]]}
    if master == "stock":
        jobs["worker"] = [f"127.0.0.1:{ports[2]}"]
    spec = ",".join(f"{job}|{';'.join(tasks)}" for job, tasks in jobs.items())

    def model(target, partitions, device, load, value=None, store=None):
        with tf.Graph().as_default():
            with tf.device(device):
                partitioner = tf.fixed_size_partitioner(partitions)
                start = tf.zeros_initializer()
                table = tf.get_variable(
                    "table", (10, 4), initializer=start, partitioner=partitioner, use_resource=use_resource
                )
            saver = tf.train.Saver(sharded=sharded)
            with tf.Session(target) as session:
                if load:
                    saver.restore(session, str(load))
                found = session.run(tf.convert_to_tensor(table)) if load else None
                for part, rows in zip(table, np.array_split(value, partitions), strict=True):
                    session.run(part.assign(rows))
                saver.save(session, str(store), write_meta_graph=False)
                return found

    first, second = rng.random((2, 10, 4), np.float32)
    prefix = tmp_path / "run" / "model"
    prefix.parent.mkdir()
    model("", 2, None, None, first, prefix)
    with (
        Flowd(tmp_path, cluster=spec, job="ps", task=0, port=ports[0]) as ps,
        Flowd(tmp_path, cluster=spec, job="ps", task=1, port=ports[1]),
    ):
        target = tf.distribute.Server(jobs, "worker", 0).target if master == "stock" else ps.target
        on_ps = tf.train.replica_device_setter(2, worker_device="/job:worker" if master == "stock" else "/job:ps")
        assert_same(model(target, 3, on_ps, prefix, second, prefix), first, 0)
    assert_same(model("", 4, None, prefix, first, tmp_path / "other"), second, 0)
    names = set(contents(prefix.parent)) - {"checkpoint", "model.index", "model.data-00000-of-00001"}
    assert names == ({"model.data-00000-of-00002", "model.data-00001-of-00002"} if sharded else set())


def test_object_checkpoints(ends, tmp_path):
    for target, start in zip(ends, (7.0, 0.0), strict=True):
        with tf.Graph().as_default(), tf.Session(target) as session:
            weights = tf.Variable([start, start], use_resource=True)
            checkpoint = tf.train.Checkpoint(weights=weights)
            session.run(weights.initializer)
            if start:
                path = checkpoint.save(str(tmp_path / "model"))
            else:
                checkpoint.restore(path).assert_consumed().run_restore_ops()
            assert session.run(weights).tolist() == [7, 7]


def test_a_variable_of_another_shape_is_not_restored(server, tmp_path):
    save(server.target, tmp_path / "old", ["weights"], [np.ones((2, 3), np.float32)])
    weights = tf.Variable(tf.zeros([3, 2]), name="weights", use_resource=False)
    with server.session() as session:
        with pytest.raises(tf.errors.InvalidArgumentError, match=r"has shape \[3,2\], the value \[2,3\]"):
            tf.train.Saver().restore(session, str(tmp_path / "old"))
        tf.train.Saver(reshape=True).restore(session, str(tmp_path / "old"))
        assert session.run(weights).shape == (3, 2)


def test_mistakes(server, tmp_path):
    prefix, errors = tmp_path / "model", tf.errors
    save(server.target, prefix, ["a", "b"], [[1, 2], [3]], ["", "4 1,1"])
    for error, cause, arguments in [
        (errors.NotFoundError, "Key c not found in checkpoint", (prefix, ["c"], [tf.int32])),
        (errors.NotFoundError, "absent.index", (tmp_path / "absent", ["a"], [tf.int32])),
        (errors.InvalidArgumentError, "saved as int32", (prefix, ["a"], [tf.float32])),
        (errors.InvalidArgumentError, "saved with shape", (prefix, ["a"], [tf.int32], ["3 -"])),
        (errors.InvalidArgumentError, "do not cover", (prefix, ["b"], [tf.int32])),
    ]:
        with pytest.raises(error, match=cause):
            restore(server.target, *arguments)
    for cause, arguments in [
        ("Duplicate", (["a", "a"], [1, 2])),
        ("empty", ([""], [1])),
        ("not a shape and a slice", (["a"], [[1]], ["2 2,1"])),
        ("match its slice", (["a"], [[1]], ["4 0,2"])),
        ("differ in type or shape", (["a", "a"], [[1], [1]], ["4 0,1", "5 1,1"])),
    ]:
        with pytest.raises(errors.InvalidArgumentError, match=cause):
            save(server.target, prefix, *arguments)
    with pytest.raises(errors.InvalidArgumentError, match="share this directory"):
        merge(server.target, [prefix, tmp_path / "absent"], tmp_path / "merged")
    merge(server.target, [prefix, tmp_path / "absent"], tmp_path / "merged", allow_missing_files=True)
    assert restore("", tmp_path / "merged", ["a"], [tf.int32])[0].tolist() == [1, 2]


def test_damage_is_reported(server, tmp_path):
    """Every changed byte and every truncation gives an error or, in padding, the right values."""
    prefix, values = tmp_path / "model", [np.array([1, 2], np.int32), np.array([b"ab", b"c"], object)]
    save(server.target, prefix, ["a", "b"], values)
    restored = tf.raw_ops.RestoreV2(
        prefix=str(prefix), tensor_names=["a", "b"], shape_and_slices=["", ""], dtypes=[tf.int32, tf.string]
    )
    with server.session() as session:
        for path in tmp_path.glob("model.*"):
            whole = path.read_bytes()
            for i in range(len(whole)):
                for damaged in whole[:i], whole[:i] + bytes([whole[i] ^ 0x81]) + whole[i + 1 :]:
                    path.write_bytes(damaged)
                    try:
                        assert_same(session.run(restored), values)
                        assert path.suffix == ".index" and len(damaged) == len(whole)
                    except tf.errors.DataLossError as error:
                        assert TASK in error.message and str(path) in error.message
            path.write_bytes(whole)


def test_a_part_that_is_cut_short_is_not_merged(server, tmp_path):
    prefix = tmp_path / "run" / "model"
    save(server.target, prefix, ["a"], [1])
    save(server.target, tmp_path / "part", ["a"], [2])
    (tmp_path / "part.data-00000-of-00001").write_bytes(b"\2")
    with pytest.raises(tf.errors.DataLossError, match="cut short"):
        merge(server.target, [tmp_path / "part"], prefix)
    assert restore("", prefix, ["a"], [tf.int32]) == [1]


def test_a_merge_that_fails_between_renames_leaves_a_whole_checkpoint(server, tmp_path):
    """The second part's file is a link to the first's, so it is gone when its turn to be renamed comes."""
    prefix = tmp_path / "run" / "model"
    for value in 1, 2:
        save(server.target, tmp_path / "a", ["a"], [value])
        save(server.target, tmp_path / "b", ["b"], [value])
        if value == 1:
            merge(server.target, [tmp_path / "a", tmp_path / "b"], prefix)
    (tmp_path / "b.data-00000-of-00001").unlink()
    (tmp_path / "b.data-00000-of-00001").symlink_to("a.data-00000-of-00001")
    with pytest.raises(tf.errors.NotFoundError):
        merge(server.target, [tmp_path / "a", tmp_path / "b"], prefix)
    assert restore("", prefix, ["a", "b"], [tf.int32] * 2) == [2, 2]


def check_failed_overwrites(server, prefix, seen_from_here, cause):
    save(server.target, prefix, ["a"], [[1, 2, 3]])
    before = contents(seen_from_here)
    # The first is too large in its data, and the second in its index.
    for name, value in ("a", np.ones(100_000, np.int32)), ("a" * 300_000, 1):
        with pytest.raises(tf.errors.ResourceExhaustedError, match=f"(?s){TASK}.*{prefix}.*{cause}"):
            save(server.target, prefix, [name], [value])
        assert contents(seen_from_here) == before
    assert restore(server.target, prefix, ["a"], [tf.int32])[0].tolist() == [1, 2, 3]


def test_a_full_disk(tmp_path, monkeypatch):
    disk = tmp_path / "disk"
    disk.mkdir()
    inside = ["unshare", "--map-root-user", "--mount", "sh", "-c", 'mount -t tmpfs -o size=256k none "$0" && exec "$@"']
    probe = subprocess.run([*inside, disk, "true"], capture_output=True, text=True)
    if probe.returncode != 0:
        pytest.skip(f"cannot mount a tmpfs: {probe.stderr}")
    start = subprocess.Popen
    with monkeypatch.context() as patch:
        patch.setattr(subprocess, "Popen", lambda command, **options: start([*inside, disk, *command], **options))
        server = Flowd(tmp_path)
    with server:
        seen_from_here = pathlib.Path(f"/proc/{server.process.pid}/root{disk}")
        check_failed_overwrites(server, disk / "model", seen_from_here, "No space left")


def test_a_limit_on_file_size(server, tmp_path):
    resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (200_000, 200_000))
    check_failed_overwrites(server, tmp_path / "run" / "model", tmp_path / "run", "too large")
