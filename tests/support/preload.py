"""Imported once by the fork server, so that each command under test starts in milliseconds."""

import contextlib
import gc
import importlib
import os
import pkgutil

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import specdsl
import specdsl_environments
import specdsl_runtime
from specdsl_runtime.meter import provider

provider.preload()
for name in (
    "aiohttp.web",
    "matplotlib.figure",
    "matplotlib.backends.backend_svg",
    "openai.resources",
    "scipy.special",
):
    importlib.import_module(name)
for package in (specdsl, specdsl_runtime, specdsl_environments):
    for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
        if not any(part in module.name for part in ("__main__", "supervisor", "dask", "tau2.", ".specs")):
            with contextlib.suppress(Exception):
                importlib.import_module(module.name)
gc.freeze()
