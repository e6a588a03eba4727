"""No op and no flowctl verb takes a task outside its data directories. test_files.py has the ways to try."""

import re
import subprocess

import numpy as np
import pytest
import tensorflow.compat.v1 as tf
from harness import BUILD, Flowd
from tensorflow.python.framework import op_def_registry

raw = tf.raw_ops
STRINGS = {"output_types": [tf.string], "output_shapes": [[]]}
# The names that TensorFlow gives to arguments that hold a path, and those among them that hold none.
PATH_LIKE = re.compile(r"file|path|prefix|dir|pattern|stream|uri|reader_handle")
NO_PATH = re.compile(r"Regex|^Reader(Num|Reset|Serialize|Restore)")


def drain(dataset):
    return raw.DatasetToSingleElement(dataset=dataset, **STRINGS)


def one_string():
    return raw.TensorDataset(components=["x"], output_shapes=[[]])


def table(make):
    return make(key_dtype=tf.string, value_dtype=tf.int64)


def vocabulary(initialize, make):
    return lambda path: initialize(table_handle=table(make), filename=path, key_index=-2, value_index=-1)


def reading(op, version, make_reader, **more):
    def build(path):
        queue = getattr(raw, f"FIFOQueue{version}")(component_types=[tf.string])
        with tf.control_dependencies([getattr(raw, f"QueueEnqueue{version}")(handle=queue, components=[path])]):
            return op(reader_handle=make_reader(), queue_handle=queue, **more)

    return build


def csv(op, **more):
    options = {"header": False, "field_delim": ",", "use_quote_delim": True, "na_value": "", "select_cols": []}
    options |= {"compression_type": "", "buffer_size": 1, "record_defaults": [[""]], "output_shapes": [[]]}
    return lambda path: drain(op(filenames=path, **options, **more))


def fixed(op, **more):
    return lambda path: drain(op(filenames=path, header_bytes=0, record_bytes=1, footer_bytes=0, buffer_size=1, **more))


def source(op, **more):
    return lambda path: drain(op(filenames=path, compression_type="", buffer_size=1, **more))


def summary_writer(logdir, suffix):
    options = {"max_queue": 0, "flush_millis": 0}
    return raw.CreateSummaryFileWriter(writer=raw.SummaryWriter(), logdir=logdir, filename_suffix=suffix, **options)


def remapping(new, old):
    return raw.GenerateVocabRemapping(new_vocab_file=new, old_vocab_file=old, new_vocab_offset=0, num_new_vocab=1)


def merge(source_prefix, destination):
    return raw.MergeV2Checkpoints(checkpoint_prefixes=[source_prefix], destination_prefix=destination)


def save(prefix):
    return raw.SaveV2(prefix=prefix, tensor_names=["x"], shape_and_slices=[""], tensors=[[[1.0]]])


def load_matrix(path):
    shape = {"row_remapping": [0], "col_remapping": [], "initializing_values": [], "num_rows": 1, "num_cols": 1}
    return raw.LoadAndRemapMatrix(ckpt_path=path, old_tensor_name="x", **shape)


def sample(path):
    sizes = {"num_true": 1, "num_sampled": 1, "unique": False, "range_max": 1}
    return raw.FixedUnigramCandidateSampler(true_classes=[[0]], vocab_file=path, **sizes)


# By op and argument. Relative paths are inside: the task runs in its data directory, which has "words" and "saved".
CASES = {
    "CSVDataset.filenames": csv(raw.CSVDataset),
    "CSVDatasetV2.filenames": csv(raw.CSVDatasetV2, exclude_cols=[]),
    "CacheDataset.filename": lambda path: drain(raw.CacheDataset(input_dataset=one_string(), filename=path, **STRINGS)),
    "CacheDatasetV2.filename": lambda path: drain(
        raw.CacheDatasetV2(input_dataset=one_string(), filename=path, cache=raw.DummyMemoryCache(), **STRINGS)
    ),
    "CreateSummaryFileWriter.logdir": lambda path: summary_writer(path, ""),
    "CreateSummaryFileWriter.filename_suffix": lambda path: summary_writer(".", "/.." * 30 + path),
    "DatasetToTFRecord.filename": lambda path: raw.DatasetToTFRecord(
        input_dataset=one_string(), filename=path, compression_type=""
    ),
    "FixedLengthRecordDataset.filenames": fixed(raw.FixedLengthRecordDataset),
    "FixedLengthRecordDatasetV2.filenames": fixed(raw.FixedLengthRecordDatasetV2, compression_type=""),
    "FixedUnigramCandidateSampler.vocab_file": sample,
    "GenerateVocabRemapping.new_vocab_file": lambda path: remapping(path, "words"),
    "GenerateVocabRemapping.old_vocab_file": lambda path: remapping("words", path),
    "InitializeTableFromTextFile.filename": vocabulary(raw.InitializeTableFromTextFile, raw.HashTable),
    "InitializeTableFromTextFileV2.filename": vocabulary(raw.InitializeTableFromTextFileV2, raw.HashTableV2),
    "LoadAndRemapMatrix.ckpt_path": load_matrix,
    "MatchingFiles.pattern": lambda path: raw.MatchingFiles(pattern=path),
    "MergeV2Checkpoints.checkpoint_prefixes": lambda path: merge(path, "merged"),
    "MergeV2Checkpoints.destination_prefix": lambda path: merge("saved", path),
    "PrintV2.output_stream": lambda path: raw.PrintV2(input="x", output_stream=f"file://{path}"),
    "ReadFile.filename": lambda path: raw.ReadFile(filename=path),
    "ReaderRead.reader_handle": reading(raw.ReaderRead, "", raw.WholeFileReader),
    "ReaderReadV2.reader_handle": reading(raw.ReaderReadV2, "V2", raw.TextLineReaderV2),
    "ReaderReadUpTo.reader_handle": reading(raw.ReaderReadUpTo, "", raw.WholeFileReader, num_records=1),
    "ReaderReadUpToV2.reader_handle": reading(raw.ReaderReadUpToV2, "V2", raw.TFRecordReaderV2, num_records=1),
    "RestoreV2.prefix": lambda path: raw.RestoreV2(
        prefix=path, tensor_names=["x"], shape_and_slices=[""], dtypes=[tf.float32]
    ),
    "SaveV2.prefix": save,
    "TFRecordDataset.filenames": source(raw.TFRecordDataset),
    "TFRecordDatasetV2.filenames": source(raw.TFRecordDatasetV2, byte_offsets=[]),
    "TextLineDataset.filenames": source(raw.TextLineDataset),
    "WriteFile.filename": lambda path: raw.WriteFile(filename=path, contents="x"),
}


def contents(directory):
    return {path: path.is_file() and path.read_bytes() for path in directory.rglob("*")}


@pytest.fixture(scope="module")
def confined(tmp_path_factory):
    """A task, and a directory outside its reach with a file and a checkpoint that are both called "private"."""
    data, outside = tmp_path_factory.mktemp("data"), tmp_path_factory.mktemp("outside")
    (data / "link").symlink_to(outside)
    for file in data / "words", outside / "private":
        file.write_text("word,1\n")
    with tf.Graph().as_default(), tf.Session() as local:
        local.run([save(f"{data}/saved"), save(f"{outside}/private")])
    before = contents(outside)
    with Flowd(data, wrapper=["env", "-C", data]) as server:
        server.data, server.outside = data, outside
        yield server
    assert contents(outside) == before


def test_every_op_that_takes_a_path_has_a_case(confined):
    def is_text(argument):
        return argument.type == tf.string.as_datatype_enum or "string" in str(argument.type)

    known = filter(None, (op_def_registry.get(row["name"]) for row in confined.json("ops")["ops"]))
    assert set(CASES) == {
        f"{op.name}.{argument.name}"
        for op in known
        for argument in [*op.input_arg, *op.attr]
        if PATH_LIKE.search(argument.name) and not NO_PATH.search(op.name)
        if is_text(argument) or argument.name == "reader_handle"
    }


@pytest.mark.parametrize("case", CASES)
def test_the_op_stays_inside(confined, case):
    state = confined.data / f"state-{confined.port}"
    paths = [confined.outside / "private", confined.outside / "new", state / "coordination.db"]
    if "suffix" not in case:
        paths += [confined.data / "link/private", confined.data / ".." / confined.outside.name / "private"]
    fetches = [CASES[case](str(path)) for path in paths]
    with confined.session() as session:
        for fetch in fetches:
            with pytest.raises(tf.errors.PermissionDeniedError, match="--data-dir"):
                session.run(fetch)


def test_only_the_checked_code_names_a_file():
    """So an op with an oddly named argument, or a control method, has no other way to one."""
    opens = re.compile(
        r" U _*(f?open(at)?|creat|opendir|(mkdir|unlink|rename|link|symlink|readlink)(at)?2?|rmdir|remove|truncate"
        r"|l?stat|access|chmod|chown|glob|syscall|dlopen|system|popen|exec[lv]\w*|posix_spawnp?|gzopen|sqlite3_open\w*"
        r"|g_(file_\w+|dir_open|mkdir\w*|mapped_file_new|spawn_\w+|io_channel_new_file))(64)?(_2)?$",
        re.MULTILINE,
    )
    folders = ["kernels", *(f"daemon/{name}" for name in ("control", "master", "worker", "eager", "exec", "graph"))]
    objects = [file for folder in folders for file in (BUILD / folder).rglob("*.o")]
    listing = subprocess.check_output(["nm", "--print-file-name", "--undefined-only", *objects], text=True)
    naming = {line.split(".o:")[0].removeprefix(f"{BUILD}/") for line in listing.splitlines() if opens.search(line)}
    loads_the_gpu_module = {name for name in naming if re.match(r"kernels/(gpu|cuda)/", name)}
    assert naming - loads_the_gpu_module == {f"kernels/io/{name}" for name in ("data-dirs", "file", "group-write")}


def test_flowctl_cannot_lead_the_task_outside(confined, tmp_path):
    """flowctl opens its own files. The task opens only what a graph names, such as a SavedModel's variables."""
    x = tf.placeholder(tf.string, name="x")
    tf.identity(tf.read_file(x), name="read")
    with tf.Session() as local:
        local.run(tf.Variable(1.0).initializer)
        for place in tmp_path, confined.data:
            tf.saved_model.simple_save(local, f"{place}/model", {"x": x}, {"x": x})
    refusal = confined.ctl("session", "create", f"--saved-model={tmp_path}/model", check=False)
    assert refusal.returncode != 0 and "--data-dir" in refusal.stderr
    handle = confined.ctl("session", "create", f"--saved-model={confined.data}/model").stdout.strip()
    np.save(tmp_path / "x.npy", np.bytes_(confined.outside / "private"))
    refusal = confined.ctl("session", "run", handle, f"--feed=x={tmp_path}/x.npy", "--fetch=read", check=False)
    assert "--data-dir" in refusal.stderr and "word" not in refusal.stdout
