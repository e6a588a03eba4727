"""Whole tf_keras models in graph mode, with seeded random weights: flowd's loss and gradients against TensorFlow's."""

import contextlib

import numpy as np
import pytest
import tensorflow as tf2
import tensorflow.compat.v1 as tf
import tf_keras as keras
from tf_keras import layers

CLASSES = 5


@pytest.fixture(autouse=True)
def seeded(graph):
    keras.utils.set_random_seed(1)


def classification_loss(logits, labels):
    return tf.reduce_mean(keras.losses.sparse_categorical_crossentropy(labels, logits, from_logits=True))


def fed(feeds, array):
    """With an unknown batch size, as in a real program."""
    placeholder = tf.placeholder(array.dtype, [None, *array.shape[1:]])
    feeds[placeholder] = array
    return placeholder


@contextlib.contextmanager
def gradient_errors(server, loss, initial=None):
    """Gives a function that takes a step on both sides, compares the losses, and returns each gradient's error."""
    variables = tf.trainable_variables()
    gradients = [tf.convert_to_tensor(gradient) for gradient in tf.gradients(loss, variables)]
    initializers = [tf.global_variables_initializer(), tf.tables_initializer()]

    def step(feeds):
        (wanted_loss, wanted), (got_loss, got) = (session.run([loss, gradients], feeds) for session in (stock, flowd))
        assert got_loss == pytest.approx(wanted_loss, rel=1e-5)
        # Some gradients are zero but for rounding, such as that of a bias before a normalisation.
        floor = np.median([np.linalg.norm(gradient) for gradient in wanted]) / 10
        assert floor > 0
        return np.array(
            [np.linalg.norm(a - b) / max(np.linalg.norm(b), floor) for a, b in zip(got, wanted, strict=True)]
        )

    config = tf.ConfigProto()
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    with tf.Session(config=config) as stock, server.session(isolate_session_state=True) as flowd:
        for session in stock, flowd:
            session.run(initializers, initial)
        yield step


def check_gradients(server, loss, feeds, steps=1):
    with gradient_errors(server, loss) as step:
        for _ in range(steps):
            assert step(feeds).max() < 1e-5


@pytest.mark.parametrize("name", ["ResNet50", "MobileNetV2"])
def test_image_classifiers(shared_server, rng, name):
    model = getattr(keras.applications, name)(
        weights=None, input_shape=(64, 64, 3), classes=CLASSES, classifier_activation=None
    )
    images = tf.placeholder(tf.float32, model.input_shape)
    loss = classification_loss(model(images, training=True), np.arange(3))
    # As Keras starts them, these networks amplify rounding so much that no two implementations agree.
    initial = {
        variable.initial_value: rng.uniform(0.3, 0.7, variable.shape)
        for layer in model.layers
        if isinstance(layer, layers.BatchNormalization)
        for variable in (layer.gamma, layer.beta)
    }
    # In many batches, rounding tips one of the millions of ReLUs and so changes the gradients before it by a percent or
    # so. TensorFlow differs from itself in that way when its input moves by one bit. A wrong kernel spoils every batch.
    with gradient_errors(shared_server, loss, initial) as step:
        errors = (step({images: rng.standard_normal((3, 64, 64, 3))}).max() for _ in range(20))
        assert any(error < 2e-4 for error in errors)


def padded_tokens(rng):
    return rng.integers(1, 50, (6, 12), np.int32) * (np.arange(12) < rng.integers(3, 13, (6, 1)))


def test_transformer_encoder(shared_server, rng):
    feeds = {}
    tokens = fed(feeds, padded_tokens(rng))
    hidden = layers.Embedding(50, 32)(tokens) + layers.Embedding(12, 32)(tf.range(12))
    for _ in range(2):
        attention = layers.MultiHeadAttention(4, 8, dropout=0.1)
        attended = attention(hidden, hidden, attention_mask=tokens[:, None, :] > 0, training=True)
        hidden = layers.LayerNormalization()(hidden + attended)
        widened = layers.Dropout(0.1, seed=2)(layers.Dense(64, "gelu")(hidden), training=True)
        hidden = layers.LayerNormalization()(hidden + layers.Dense(32)(widened))
    logits = layers.Dense(CLASSES)(layers.GlobalAveragePooling1D()(hidden, mask=tokens > 0))
    check_gradients(shared_server, classification_loss(logits, np.arange(6) % CLASSES), feeds, steps=2)


def test_bidirectional_lstm(shared_server, rng):
    model = keras.Sequential(
        [
            layers.Embedding(50, 16, mask_zero=True),
            layers.Bidirectional(layers.LSTM(12, return_sequences=True)),
            layers.Bidirectional(layers.LSTM(8)),
            layers.Dense(CLASSES),
        ]
    )
    feeds = {}
    logits = model(fed(feeds, padded_tokens(rng)), training=True)
    check_gradients(shared_server, classification_loss(logits, np.arange(6) % CLASSES), feeds)


def write_census(rng, path):
    with tf.io.TFRecordWriter(str(path)) as writer:
        for _ in range(40):
            features = {
                "age": {"float_list": {"value": [rng.uniform(18, 80)]}},
                "job": {"bytes_list": {"value": [rng.choice([b"cook", b"nurse", b"pilot", b"other"])]}},
                "city": {"bytes_list": {"value": [b"city %d" % rng.integers(30)]}},
                "tags": {"bytes_list": {"value": [b"tag %d" % tag for tag in rng.integers(99, size=rng.integers(4))]}},
                "label": {"int64_list": {"value": [rng.integers(CLASSES)]}},
            }
            writer.write(tf.train.Example(features={"feature": features}).SerializeToString())


def test_wide_and_deep_from_records(shared_server, rng):
    folder, columns = shared_server.log.parent, tf2.feature_column
    for shard in range(2):
        write_census(rng, folder / f"census-{shard}.tfrecord")
    (folder / "jobs.txt").write_text("cook\nnurse\npilot\n")
    age = columns.numeric_column("age", normalizer_fn=lambda years: years / 50)
    decade = columns.bucketized_column(columns.numeric_column("age"), [30, 40, 50, 60])
    job = columns.categorical_column_with_vocabulary_file("job", str(folder / "jobs.txt"), num_oov_buckets=2)
    city, tags = (columns.categorical_column_with_hash_bucket(name, 20) for name in ("city", "tags"))
    wide = [columns.indicator_column(c) for c in (job, columns.crossed_column([decade, job, "city"], 50))] + [decade]
    deep = [age, columns.embedding_column(city, 4), columns.embedding_column(tags, 6, "sqrtn")]
    spec = columns.make_parse_example_spec([*wide, *deep]) | {"label": tf.io.FixedLenFeature([], tf.int64)}

    records = tf.data.TFRecordDataset([str(folder / f"census-{shard}.tfrecord") for shard in range(2)])
    batches = records.shuffle(30, seed=3).batch(32).map(lambda batch: tf.io.parse_example(batch, spec)).prefetch(1)
    features = tf.data.make_one_shot_iterator(batches).get_next()
    model = keras.experimental.WideDeepModel(
        keras.experimental.LinearModel(CLASSES, kernel_initializer="glorot_uniform"),
        keras.Sequential([layers.Dense(16, "relu"), layers.Dense(CLASSES)]),
    )
    logits = model([layers.DenseFeatures(wide)(features), layers.DenseFeatures(deep)(features)])
    check_gradients(shared_server, classification_loss(logits, features["label"]), {}, steps=3)
