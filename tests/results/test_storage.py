"""Saved fits come back the same, and bad files are refused by name."""

import json
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import uqsindy as uq
from uqsindy.inference.density import Density
from uqsindy.results import storage

SAVED = Path(__file__).parent / "saved"
# What commit 95c463a made of the fits that it saved. Never write these files again.
KINDS_IN_FORMAT_1 = json.loads((SAVED / "format_1_kinds" / "expected.json").read_text(encoding="utf-8"))


@pytest.fixture(scope="module")
def original(pelts_fit, tmp_path_factory):
    path = tmp_path_factory.mktemp("fits") / "pelts é.nc"
    pelts_fit.save(path)
    return path


@pytest.fixture
def saved(original, tmp_path):
    return Path(shutil.copy(original, tmp_path / "fit.nc"))


def test_a_loaded_fit_prints_and_forecasts_as_before(pelts_fit, original):
    loaded, t = uq.load(original), np.linspace(1900, 1930, 20)
    assert (str(loaded), str(loaded.model)) == (str(pelts_fit), str(pelts_fit.model))
    xr.testing.assert_equal(loaded.idata, pelts_fit.idata)
    xr.testing.assert_identical(loaded.predict(t).measurements, pelts_fit.predict(t).measurements)


def test_a_loaded_fit_can_be_saved_over_its_own_file(pelts_fit, saved):
    uq.load(saved).save(saved)
    assert str(uq.load(saved)) == str(pelts_fit)


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_arviz_opens_the_file(pelts_fit, original):
    import arviz

    np.testing.assert_array_equal(arviz.from_netcdf(original).posterior["xi"], pelts_fit.sample["xi"])


@pytest.mark.parametrize("version", range(1, storage.FORMAT + 1))
def test_a_file_of_each_format_still_loads(version):
    path = SAVED / f"format_{version}.nc"
    expected, loaded = json.loads(path.with_suffix(".json").read_text(encoding="utf-8")), uq.load(path)
    assert loaded.inclusion.to_dict() == expected["inclusion"]
    assert loaded.equations.coefficients["level"].to_dict() == pytest.approx(expected["coefficients"]["level"])
    assert loaded.predict([8.0]).median.item() == pytest.approx(expected["median_at_8"], rel=1e-4)
    assert (loaded.notes, loaded.reliable) == (expected["notes"], expected["reliable"])
    assert "cos(2*t)" in str(loaded)
    log_density = Density(loaded.model).log_joint(np.full((1, 5), 0.1), [1, 0, 1]).item()
    assert log_density == pytest.approx(expected["log_density"])


@pytest.mark.parametrize("kind", KINDS_IN_FORMAT_1)
def test_every_kind_of_fit_in_format_1_means_what_it_did(kind, tmp_path):
    uq.load(SAVED / "format_1_kinds" / f"{kind}.nc").save(tmp_path / "again.nc")
    expected, loaded = KINDS_IN_FORMAT_1[kind], uq.load(tmp_path / "again.nc")
    assert (loaded.notes, loaded.reliable) == (expected["notes"], expected["reliable"])
    assert float(loaded.sample["xi"].sum()) == expected["xi_sum"]
    printed = str(loaded.model).splitlines()
    assert all(line.split(" (as ")[0] in printed for line in expected["model"].splitlines())
    band = loaded.predict(expected["times"]).band(0.8).values
    np.testing.assert_allclose(band[..., ::8] if kind == "field" else band, expected["band"], rtol=1e-4, atol=1e-6)


def test_stored_priors_outlive_a_change_of_the_defaults(pelts_fit, original, monkeypatch):
    before = str(pelts_fit.model)
    monkeypatch.setattr(uq.SpikeSlab, "default_scale", 20.0)
    monkeypatch.setattr("uqsindy.model.priors.noise_scales._SIGMA_SHARE", 0.7)
    assert str(uq.load(original).model) == before != str(pelts_fit.model.with_choices())


leaves = st.none() | st.booleans() | st.integers() | st.floats() | st.text()
leaves |= arrays(st.sampled_from([float, int, bool]), st.tuples(st.integers(0, 2), st.integers(0, 2)))
keys = st.sampled_from(["array", "items", "é", 3])


@given(st.recursive(leaves, lambda inner: st.lists(inner) | st.dictionaries(keys, inner), max_leaves=8))
def test_any_record_survives_packing(value):
    np.testing.assert_equal(storage._unpack(storage._pack({"value": value})), {"value": value})


def test_python_objects_are_never_stored():
    with pytest.raises(ValueError, match="allow_pickle"):
        storage._pack({"value": np.array([object()])})


@pytest.mark.parametrize("kept", [0.01, 0.5, 0.999])
def test_a_file_cut_short_is_damaged(saved, kept):
    saved.write_bytes(saved.read_bytes()[: int(kept * saved.stat().st_size)])
    with pytest.raises(uq.DataError, match="damaged"):
        uq.load(saved)


@given(st.floats(0, 1, exclude_max=True), st.integers(0, 7))
def test_any_flipped_bit_is_noticed(original, place, bit):
    content = bytearray(original.read_bytes())
    content[8 + int(place * (len(content) - 8))] ^= 1 << bit
    original.with_name("flipped.nc").write_bytes(content)
    with pytest.raises(uq.DataError, match="damaged"):
        uq.load(original.with_name("flipped.nc"))


def test_another_programs_edit_is_damage(saved):
    with h5py.File(saved, "r+") as file:
        file["posterior/sigma"][0, 0, 0] += 1e-9
    with pytest.raises(uq.DataError, match="damaged"):
        uq.load(saved)


def test_a_newer_format_asks_for_an_upgrade(saved):
    with h5py.File(saved, "r+") as file:
        file.attrs["uqsindy_format"] = storage.FORMAT + 1
    with pytest.raises(uq.DataError, match="Upgrade uqsindy"):
        uq.load(saved)


def test_other_files_are_foreign(pelts_fit, tmp_path):
    (tmp_path / "empty").touch()
    (tmp_path / "table").write_text("t,x\n0,1\n")
    pelts_fit.idata.to_netcdf(tmp_path / "arviz", engine="h5netcdf")
    with h5py.File(tmp_path / "hdf5", "w") as file:
        file["values"] = np.eye(3)
    for path in tmp_path.iterdir():
        with pytest.raises(uq.DataError, match="not a saved uqsindy fit"):
            uq.load(path)


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_load_reads_the_new_fit_while_the_old_one_is_open_elsewhere(decay_fit, saved):
    import arviz

    with xr.open_datatree(saved, engine="h5netcdf", phony_dims="access"):
        old = arviz.from_netcdf(saved)
        decay_fit.save(saved)
        assert str(uq.load(saved)) == str(decay_fit)
        assert old.posterior["xi"].shape != decay_fit.sample["xi"].shape


def test_a_full_disk_leaves_the_old_file_and_the_fit_whole(decay_fit, saved):
    resource = pytest.importorskip("resource")
    before, limits = saved.read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, limits[1]))
    try:
        with pytest.raises(OSError, match="Cannot write .*fit.nc.* is whole"):
            decay_fit.save(saved)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert saved.read_bytes() == before and list(saved.parent.iterdir()) == [saved]
    decay_fit.save(saved)
    assert str(uq.load(saved)) == str(decay_fit)


def test_a_private_file_stays_private_while_it_is_replaced(saved):
    saved.chmod(0o640)
    with storage.replacing(saved) as temporary:
        assert not temporary.stat().st_mode & 0o077
    assert saved.stat().st_mode & 0o777 == 0o640


def test_a_missing_folder_is_named(pelts_fit, tmp_path):
    with pytest.raises(FileNotFoundError, match="nowhere does not exist"):
        pelts_fit.save(tmp_path / "nowhere" / "fit.nc")
