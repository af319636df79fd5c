"""Imported once by the fork server, so that each command under test starts in milliseconds."""

import contextlib
import gc
import importlib
import os
import pkgutil
import sys
import tempfile
from pathlib import Path

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import specdsl
import specdsl_environments
import specdsl_runtime
from specdsl.plan.canonical import dump_plan, load_plan
from specdsl.report.documents import render_documents
from specdsl_runtime.meter.providers import litellm as litellm_provider
from tests.support.fork_server import WHOLE_SUITE
from tests.support.records import make_record

gc.disable()
for name in (
    "aiohttp.web",
    "duckdb",
    "matplotlib.figure",
    "matplotlib.backends.backend_svg",
    "scipy.special",
):
    importlib.import_module(name)
for package in (specdsl, specdsl_runtime, specdsl_environments):
    for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
        if not any(
            part in module.name for part in ("__main__", "supervisor", "dask", "tau2.", ".specs", ".editor")
        ):
            with contextlib.suppress(Exception):
                importlib.import_module(module.name)

# The parser, the plan's validators, the templates and the fonts are each loaded on first use.
with tempfile.TemporaryDirectory() as scratch:
    record = make_record(Path(scratch))
    load_plan(dump_plan(record.plan))
    render_documents(record)
# Few commands need these, and they take seconds to load, so only the whole suite waits for them here.
if WHOLE_SUITE in os.environ:
    importlib.import_module("distributed")
    litellm_provider.preload()
    importlib.import_module("litellm._service_logger")
    importlib.import_module("openai.resources")
    importlib.import_module("openai.types.chat").ChatCompletion.model_rebuild()
    sys.modules["litellm"].ModelResponse.model_rebuild()
gc.freeze()
gc.enable()
