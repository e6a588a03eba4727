"""Small seeded models. Each function adds one to the default graph and returns its loss."""

import numpy as np
import tensorflow.compat.v1 as tf

OPTIMIZERS = {
    "sgd": lambda: tf.train.GradientDescentOptimizer(0.1),
    "momentum": lambda: tf.train.MomentumOptimizer(0.05, 0.9, use_nesterov=True),
    "adagrad": lambda: tf.train.AdagradOptimizer(0.1),
    "adam": lambda: tf.train.AdamOptimizer(0.01, epsilon=1e-4),
}


def data(*shape):
    """Not a constant, which either side could fold away."""
    return tf.placeholder_with_default(np.random.default_rng(shape).standard_normal(shape, np.float32), shape)


def weights(name, *shape, **options):
    initializer = tf.truncated_normal_initializer(stddev=0.3, seed=len(name) + sum(shape))
    return tf.get_variable(name, shape, initializer=initializer, **options)


def dense(name, inputs, units):
    return tf.nn.bias_add(inputs @ weights(f"{name}/kernel", inputs.shape[-1], units), weights(f"{name}/bias", units))


def classify(features):
    labels = np.arange(features.shape[0]) % 4
    logits = dense("logits", features, 4)
    return tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(labels=labels, logits=logits))


def mlp():
    hidden = tf.nn.dropout(tf.nn.relu(dense("first", data(9, 13), 17)), rate=0.25, seed=3)
    return classify(tf.tanh(dense("second", tf.nn.elu(dense("middle", hidden, 8)), 11)))


def cnn():
    features = tf.nn.conv2d(data(5, 9, 8, 3), weights("first", 3, 3, 3, 6), 1, "SAME")
    features = tf.nn.max_pool2d(tf.nn.relu(tf.nn.bias_add(features, weights("bias", 6))), 2, 2, "SAME")
    features = tf.nn.conv2d(features, weights("second", 2, 2, 6, 7), 1, "VALID")
    features = tf.nn.fused_batch_norm(features, 1 + weights("scale", 7), weights("offset", 7))[0]
    return classify(tf.reshape(tf.nn.avg_pool2d(tf.nn.relu(features), 2, 1, "VALID"), [5, 42]))


def recommender():
    table = weights("table", 50, 6, partitioner=tf.fixed_size_partitioner(3))
    ids = tf.placeholder_with_default(np.random.default_rng(0).integers(0, 50, (8, 5)), (8, 5))
    return classify(tf.reduce_sum(tf.nn.embedding_lookup(table, ids), 1))


def recurrent():
    kernel, inputs = weights("kernel", 5, 5), data(4, 6, 5)
    states = tf.scan(lambda state, x: tf.tanh(x + state @ kernel), inputs, tf.zeros([6, 5]))
    return classify(tf.cond(tf.reduce_sum(inputs) < 1e9, lambda: states[-1] @ kernel, lambda: states[0]))


def train(target, loss, optimizer="adam", steps=4, config=None):
    """The losses and the final variables, from a fresh start."""
    if not (step := tf.get_collection("step")):
        step = [OPTIMIZERS[optimizer]().minimize(loss)]
        tf.add_to_collection("step", step[0])
    with tf.Session(target, config=config or tf.ConfigProto(isolate_session_state=True)) as session:
        session.run(tf.global_variables_initializer())
        return [session.run([loss, step])[0] for _ in range(steps)], session.run(tf.global_variables())
