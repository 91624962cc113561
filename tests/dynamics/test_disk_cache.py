"""Compiled code is reused by the next process, and the user's own JAX settings stand."""

import os
import subprocess
import sys

import jax
import pytest

from uqsindy.numerics.disk_cache import disk_cache

SIMULATE = """
import jax, numpy, uqsindy as uq
hits, before = [], dict(jax.config.values)
jax.monitoring.register_event_listener(lambda event, **_: hits.append(event.endswith("cache_hits")))
end = uq.datasets.lotka_volterra_equations().simulate([0, 1], [10, 5])
assert dict(jax.config.values) == before
print(sum(hits), numpy.asarray(end)[-1, 0].hex())
"""


def simulate(cache_home, **settings):
    environment = os.environ | {"XDG_CACHE_HOME": str(cache_home)} | settings
    result = subprocess.run([sys.executable, "-c", SIMULATE], capture_output=True, text=True, env=environment)
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout.split()


def test_a_second_process_reuses_the_code_and_gets_the_same_result(tmp_path):
    (first_hits, first), (second_hits, second) = simulate(tmp_path), simulate(tmp_path)
    assert (first_hits, second_hits, first) == ("0", "1", second)
    assert (tmp_path / "uqsindy" / "compiled").stat().st_mode & 0o077 == 0


def test_a_half_written_entry_is_removed(tmp_path):
    (stump := tmp_path / "uqsindy" / "compiled" / "jit_f-0-cache").parent.mkdir(0o700, parents=True)
    stump.write_bytes(b"half")
    simulate(tmp_path)
    assert not stump.exists()


def test_the_users_own_setting_stands(tmp_path):
    simulate(tmp_path, JAX_ENABLE_COMPILATION_CACHE="false")
    own = {"JAX_COMPILATION_CACHE_DIR": str(tmp_path / "own"), "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}
    simulate(tmp_path, **own)
    assert any((tmp_path / "own").iterdir())
    assert not (tmp_path / "uqsindy").exists()


def test_a_cache_folder_that_cannot_be_made_does_no_harm(tmp_path):
    (tmp_path / "file").touch()
    assert simulate(tmp_path / "file")[0] == "0"


@pytest.mark.parametrize("name, mode", [("uqsindy/compiled", 0o777), ("uqsindy/compiled", 0o770), ("uqsindy", 0o777)])
def test_a_folder_that_others_can_write_is_not_used(tmp_path, monkeypatch, name, mode):
    monkeypatch.setattr("uqsindy.numerics.disk_cache.user_cache_path", lambda package: tmp_path / package)
    with disk_cache():
        assert jax.config.jax_compilation_cache_dir == str(tmp_path / "uqsindy" / "compiled")
    (tmp_path / name).chmod(mode)
    with disk_cache():
        assert jax.config.jax_compilation_cache_dir is None
