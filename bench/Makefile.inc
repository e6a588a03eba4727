EXTRA_DIST += bench/__main__.py bench/control.py bench/graphs.py bench/stock_server.py bench/workloads.py
