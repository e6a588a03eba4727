"""TensorFlow's own server, as people run it. Its arguments are a cluster in JSON, a job and an index."""

import json
import sys

import tensorflow as tf

tf.distribute.Server(json.loads(sys.argv[1]), job_name=sys.argv[2], task_index=int(sys.argv[3])).join()
