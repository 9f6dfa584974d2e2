"""Leaving out a test that needs something this machine lacks.

Call `requires("promtool")` in a test or fixture, or mark the test with `@pytest.mark.requires("promtool")`.
The test is skipped, and pytest's summary names it with the reason. With CLUSTERTAP_REQUIRE_SERVERS=1 it fails instead.
"""

import importlib.util
import os
import shutil

import pytest


def requires(*programs, modules=(), hint=""):
    """Leaves the test out unless all these programs are on PATH and all these Python modules are installed."""
    __tracebackhide__ = True
    missing = [program for program in programs if not shutil.which(program)]
    missing += [f"the Python module {module}" for module in modules if not importlib.util.find_spec(module)]
    if missing:
        unavailable(f"needs {', '.join(missing)}" + (f" ({hint})" if hint else ""))


def unavailable(reason):
    __tracebackhide__ = True
    if os.environ.get("CLUSTERTAP_REQUIRE_SERVERS") == "1":
        pytest.fail(f"{reason}, and CLUSTERTAP_REQUIRE_SERVERS=1 allows no test to be left out", pytrace=False)
    pytest.skip(reason)
