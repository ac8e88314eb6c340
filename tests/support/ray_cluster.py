"""Run as a script: a two-node Ray cluster on loopback, which lives until its input closes.

It prints its address. It kills the second node as soon as that is at work on a piece, and says so.
"""

import sys
import threading
from contextlib import suppress

import psutil

from workers.search.indexing.ray_link import loopback_only


def is_embedding(node):
    with suppress(psutil.Error):
        raylet = psutil.Process(node.all_processes["raylet"][0].process.pid)
        return any("workers.engine.process" in child.cmdline() for child in raylet.children(True))
    return False


def main():
    closed = threading.Event()
    threading.Thread(target=lambda: (sys.stdin.read(), closed.set()), daemon=True).start()
    with loopback_only():
        from ray.cluster_utils import Cluster

        cluster = Cluster(enable_token_auth=False)
        settings = {"num_cpus": 1, "resources": {"TPU": 0}, "node_ip_address": "127.0.0.1"}
        try:
            cluster.add_node(include_dashboard=False, **settings)
            second = cluster.add_node(**settings)
            print("address", cluster.address, flush=True)
            while not closed.wait(0.02):
                if is_embedding(second):
                    cluster.remove_node(second, allow_graceful=False)
                    print("killed", flush=True)
                    break
            closed.wait()
        finally:
            cluster.shutdown()


if __name__ == "__main__":
    main()
