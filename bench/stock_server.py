"""TensorFlow's own server, as people run it. Its arguments are a cluster in JSON, a job and an index."""

import json
import sys

import tensorflow as tf

config = tf.compat.v1.ConfigProto(experimental={"collective_group_leader": "/job:worker/replica:0/task:0"})
tf.distribute.Server(json.loads(sys.argv[1]), job_name=sys.argv[2], task_index=int(sys.argv[3]), config=config).join()
