EXTRA_DIST += bench/__main__.py bench/graphs.py bench/stock_server.py bench/workloads.py
