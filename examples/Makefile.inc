EXTRA_DIST += examples/demo.py examples/fashion_mnist.py examples/local_cluster.py
