"""A pytest plugin. Parallel workers share one fork server, since its imports take many seconds."""

import multiprocessing
import os
from multiprocessing import forkserver

CONTEXT = multiprocessing.get_context("forkserver")
CONTEXT.set_forkserver_preload(["tests.support.preload"])
WHOLE_SUITE = "SPECDSL_TEST_PRELOAD_ALL"

# multiprocessing has no public way to join another process's server.
_SERVER = forkserver._forkserver
_SHARED = ("_forkserver_address", "_forkserver_authkey")  # the key came with Python 3.14


def pytest_configure_node(node):
    os.environ[WHOLE_SUITE] = "1"
    forkserver.ensure_running()
    node.workerinput["fork_server"] = {name: getattr(_SERVER, name, None) for name in _SHARED}


def pytest_configure(config):
    if shared := getattr(config, "workerinput", {}).get("fork_server"):
        # The server lives as long as the controller, so our own sign of life goes nowhere.
        alive = os.open(os.devnull, os.O_WRONLY)
        vars(_SERVER).update(shared, _forkserver_alive_fd=alive, ensure_running=lambda: None)
