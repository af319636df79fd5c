"""Imported once by the fork server, so that each command under test starts in milliseconds."""

import contextlib
import gc
import importlib
import os
import pkgutil
from pathlib import Path

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import specdsl
import specdsl_environments
import specdsl_runtime
from specdsl.compiler.pipeline import compile_spec
from specdsl.plan.canonical import dump_plan, load_plan
from specdsl.report.sandbox import environment
from specdsl_runtime.meter import provider

ROOT = Path(__file__).parents[2]

provider.preload()
for name in (
    "aiohttp.web",
    "duckdb",
    "litellm._service_logger",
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

# The parser, the plan's validators and the templates are each built on first use.
load_plan(dump_plan(compile_spec(ROOT / "specs/quickstart/quickstart.prereg").plan))
for template in (ROOT / "templates").glob("*.j2"):
    environment(html=".html" in template.name).get_template(template.name)
gc.freeze()
