import subprocess
import sys
from graphlib import TopologicalSorter

import grimp
import pytest

UNTOUCHED = """
import os, sys, warnings
import uqsindy
assert not {"jax", "numpy", "pandas"} & set(sys.modules)

import arviz_stats, jax, matplotlib, numpy
def settings():
    return dict(jax.config.values), dict(matplotlib.rcParams), numpy.geterr(), numpy.get_printoptions()
before = settings()
for name in uqsindy.__all__:
    getattr(uqsindy, name)
assert settings() == before

import numpyro
with numpyro.handlers.trace() as trace:
    numpyro.factor("whole", 1.0)
assert "whole" in trace
"""


def test_importing_is_light_silent_and_changes_no_setting():
    result = subprocess.run([sys.executable, "-c", UNTOUCHED], capture_output=True, text=True)
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")


def test_no_files_import_each_other_even_for_annotations():
    graph = grimp.build_graph("uqsindy", cache_dir=None)
    files = graph.modules - {"uqsindy"}  # It names everything that is public, and lends out the version.
    order = TopologicalSorter({name: graph.find_modules_directly_imported_by(name) & files for name in files})
    assert len(list(order.static_order())) == len(files) > 100


AFTER_ARVIZ = """
import arviz_base, numpyro.{first}
import uqsindy.model
with numpyro.handlers.trace() as trace:
    numpyro.factor("whole", 1.0)
assert "whole" in trace and numpyro.infer.util.log_density
"""


@pytest.mark.parametrize("first", ["distributions", "infer"])
def test_numpyro_is_whole_in_any_order_of_imports(first):
    result = subprocess.run([sys.executable, "-c", AFTER_ARVIZ.format(first=first)], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
