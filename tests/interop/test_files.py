"""File ops, and the data directories that confine them."""

import contextlib
import os
import subprocess

import pytest
import tensorflow.compat.v1 as tf
from harness import BUILD, Flowd, free_port


@contextlib.contextmanager
def files_of(server):
    """Yields read, write and match."""
    path, data = tf.placeholder(tf.string), tf.placeholder(tf.string)
    read, write, match = tf.read_file(path), tf.write_file(path, data), tf.matching_files(path)
    with server.session() as session:
        yield (
            lambda name: session.run(read, {path: str(name)}),
            lambda name, contents=b"new": session.run(write, {path: str(name), data: contents}),
            lambda pattern: [name.decode() for name in session.run(match, {path: str(pattern)})],
        )


@pytest.fixture
def data(tmp_path):
    """A data directory beside a file that graphs must not reach."""
    (tmp_path / "data").mkdir()
    (tmp_path / "data-private").write_text("private")
    return tmp_path / "data"


def test_read_and_write(server, tmp_path, rng):
    path = tmp_path / "new" / "deeper" / "file"
    with files_of(server) as (read, write, _):
        for contents in b"", b"a\0b", rng.bytes(3_000_000):
            write(path, contents)
            assert path.read_bytes() == read(path) == read(f"file://{path}") == contents
        path.chmod(0o600)
        write(path)
        assert path.stat().st_mode & 0o777 == 0o600
        assert os.listdir(path.parent) == ["file"]
        with pytest.raises(tf.errors.NotFoundError, match="task:0.*absent"):
            read(tmp_path / "absent")
        for name in f"{path}\0", "x" * 5000:
            with pytest.raises(tf.errors.InvalidArgumentError, match="A file name"):
                read(name)


def test_a_constant_name_is_read_at_every_step(server, tmp_path):
    read = tf.read_file(str(tmp_path / "file"))
    with server.session() as session:
        for contents in b"one", b"two":
            (tmp_path / "file").write_bytes(contents)
            assert session.run(read) == contents


def test_patterns_match_as_in_tensorflow(server, tmp_path):
    top = tmp_path / "top"
    for name in ["a/x1.txt", "a/x2.txt", "a/.hidden", "b/x1.txt", "b/y[.txt", "c"]:
        (top / name).parent.mkdir(parents=True, exist_ok=True)
        (top / name).touch()
    tails = ["*", "*/*", "a/x?.txt", "[ab]/x1.txt", "c", "absent", "*/x1.txt", "absent/*", r"b/y\[.txt", "c/*"]
    patterns = [f"{top}/{tail}" for tail in tails]
    matches = [tf.matching_files(pattern) for pattern in [*patterns, patterns]]
    with server.session() as session, tf.Session() as stock:
        assert [list(found) for found in session.run(matches)] == [list(found) for found in stock.run(matches)]


def test_nothing_outside_is_reached(data, tmp_path):
    (data / "up").symlink_to("..")
    (data / "link").symlink_to(tmp_path / "data-private")
    (data / "dangling").symlink_to(tmp_path / "absent")
    with Flowd(data) as server, files_of(server) as operations:
        state = data / f"state-{server.port}"
        (state / "secret").touch()
        (data / "to-state").symlink_to(state)
        names = ["../data-private", "../absent/file", "up/data-private", "link", "dangling", "to-state/secret"]
        for path in [data / name for name in names] + [tmp_path / "data-private", state / "new"]:
            for operation in operations:
                with pytest.raises(tf.errors.PermissionDeniedError, match="--data-dir"):
                    operation(path)
        assert operations[2](data / "*") == [str(server.log)]
        assert operations[2](data / "*" / "*") == []
    assert sorted(os.listdir(tmp_path)) == ["data", "data-private"]
    assert (tmp_path / "data-private").read_text() == "private"


def test_links_dots_and_relative_paths_within(data, tmp_path, monkeypatch):
    (tmp_path / "second").mkdir()
    (tmp_path / "alias").symlink_to("second")
    (data / "sub").mkdir()
    (data / "across").symlink_to(tmp_path / "alias" / "file")
    monkeypatch.chdir(data)
    with Flowd(data, "--data-dir=../alias") as server, files_of(server) as (read, write, match):
        write("across")
        assert (data / "across").is_symlink()
        for path in tmp_path / "alias/file", tmp_path / "second/file", "sub/../across", "../second/file":
            assert read(path) == b"new"
        assert match("acr*") == ["./across"]


def test_only_regular_files(server, tmp_path):
    os.mkfifo(tmp_path / "fifo")
    (tmp_path / "loop").symlink_to("loop")
    with files_of(server) as (read, write, match):
        for path in tmp_path / "fifo", tmp_path / "loop", tmp_path:
            for operation in read, write:
                with pytest.raises(tf.errors.FailedPreconditionError):
                    operation(path)
        assert match(tmp_path / "fifo" / "*") == []


def test_other_schemes(server):
    with files_of(server) as operations:
        for scheme in "gs", "s3", "hdfs", "some+thing":
            for operation in operations:
                with pytest.raises(tf.errors.UnimplementedError) as error:
                    operation(f"{scheme}://bucket/file")
                assert f"'{scheme}'" in error.value.message


@pytest.mark.parametrize("where", ["project", "home", "root"])
def test_the_default_is_the_working_directory(data, tmp_path, monkeypatch, where):
    start = subprocess.Popen

    def without_data_dir(command, **options):
        return start([word for word in command if not str(word).startswith("--data-dir")], **options)

    monkeypatch.setattr(subprocess, "Popen", without_data_dir)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir({"project": data, "home": tmp_path, "root": "/"}[where])
    (data / "file").write_text("text")
    with Flowd(tmp_path) as server, files_of(server) as (read, _, _):
        if where == "project":
            assert read("file") == b"text"
        with pytest.raises(tf.errors.PermissionDeniedError, match="--data-dir"):
            read(tmp_path / "data-private")


@pytest.mark.parametrize("name", ["absent", "data-private"])
def test_a_data_directory_must_exist(data, tmp_path, name):
    task = [f"--cluster_spec=local|127.0.0.1:{free_port()}", "--job_name=local", "--task_id=0"]
    flag = f"--data-dir={tmp_path / name}"
    done = subprocess.run([BUILD / "flowd", *task, flag], capture_output=True, text=True, timeout=20)
    assert done.returncode == os.EX_CONFIG and flag in done.stderr
