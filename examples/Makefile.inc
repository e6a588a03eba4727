EXTRA_DIST += examples/data_parallel.py examples/demo.py examples/fashion_mnist.py examples/local_cluster.py
EXTRA_DIST += examples/kubernetes/cluster.yaml examples/slurm/cluster.sbatch
