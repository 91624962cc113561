import subprocess
import sys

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
