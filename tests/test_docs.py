"""The examples in the manual and the notebooks run."""

import ast
import functools
import re
from collections import defaultdict
from pathlib import Path

import matplotlib.pyplot as plt
import nbformat
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import uqsindy as uq
from uqsindy.library.expressions import FUNCTIONS

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
IN_TERMS = {*FUNCTIONS, "integral", "min", "max", "g2", *"fguv"}  # These are written inside terms, and are not Python.


def code_of(path):
    if path.suffix == ".md":
        return BLOCK.findall(path.read_text(encoding="utf-8"))
    notebook = nbformat.read(path, as_version=4)
    nbformat.validate(notebook)
    return [cell.source for cell in notebook.cells if cell.cell_type == "code"]


def like_theophylline():
    """A simulated table with the columns of R's Theoph, which the project does not ship."""
    rng, t = np.random.default_rng(0), np.array([0.25, 0.5, 1, 2, 4, 6, 9, 12, 24])
    ka, clearance, volume = np.array([1.5, 2.8, 32])[:, None, None] * rng.lognormal(0, 0.25, (3, 6, 1))
    ke = clearance / volume
    conc = 315 / volume * ka / (ka - ke) * (np.exp(-ke * t) - np.exp(-ka * t)) + rng.normal(0, 0.2, (6, len(t)))
    columns = {"Subject": np.repeat(range(1, 7), len(t)), "Wt": 70, "Dose": 4.5, "Time": np.tile(t, 6)}
    return pd.DataFrame(columns | {"conc": conc.ravel()})


PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md")), *sorted(ROOT.glob("notebooks/*.ipynb"))]


@pytest.mark.filterwarnings(
    "ignore::uqsindy.ConvergenceWarning", "ignore:.*non-interactive", "ignore:More than 20 figures"
)
@pytest.mark.parametrize("path", [path for path in PAGES if code_of(path)], ids=lambda path: path.name)
def test_examples_run(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    if path.name == "population.ipynb":
        like_theophylline().to_csv("theoph.csv", index=False)
    namespace = {"__name__": "example", "display": repr}
    for block in code_of(path):
        exec(compile(block, str(path), "exec"), namespace)
    plt.close("all")


def calls_in(code):
    """The name and keywords of each call. A keyword that a dict supplies counts if the same code quotes it."""
    tree = ast.parse(code)
    quoted = {node.value for node in ast.walk(tree) if isinstance(node, ast.Constant)}
    for call in (node for node in ast.walk(tree) if isinstance(node, ast.Call)):
        keywords = {keyword.arg for keyword in call.keywords}
        yield (
            getattr(call.func, "attr", getattr(call.func, "id", None)),
            keywords | (quoted if None in keywords else set()),
        )


def test_every_call_that_the_prose_names_is_run_somewhere():
    run = defaultdict(set)
    for code in [*(test.read_text("utf-8") for test in ROOT.glob("tests/**/*.py")), *sum(map(code_of, PAGES), [])]:
        for name, keywords in calls_in(code):
            run[name] |= keywords
    missing = set()
    for page in (page for page in PAGES if page.suffix == ".md"):
        prose = re.sub(r"^```.*?^```", "", page.read_text("utf-8"), flags=re.MULTILINE | re.DOTALL)
        if page.name == "from-pysindy.md":  # The first column is PySINDy's.
            prose = re.sub(r"^\|.*?\|", "", prose, flags=re.MULTILINE)
        for name, arguments in re.findall(r"`[\w.]*?(\w+)\(([^`]*)\)`", prose):
            keywords = set(re.findall(r"(\w+)=", re.sub(r"\(.*\)", "", arguments)))
            if name not in IN_TERMS and (name not in run or keywords - run[name]):
                missing.add(f"{page.name}: {name}({', '.join(sorted(keywords - run.get(name, set())))})")
    assert not missing, "\n".join(sorted(missing))


def test_calls_that_only_the_prose_spells_out(decay_data, tmp_path):
    data = decay_data()
    for solver in (uq.BestSubset(terms=1, beam=50), uq.STLS(threshold=0.2), uq.Lasso(penalty=0.05)):
        found = uq.sindy(data, solver=solver, form="strong", derivative=uq.FiniteDifference(accuracy=2))
        assert found.coefficients.loc["x", "x"] == pytest.approx(-0.5, abs=0.15)
    start = uq.datasets.cubic_oscillator(seed=0, noise=0).runs[0]
    np.testing.assert_allclose(uq.datasets.cubic_oscillator_equations().simulate(start.t, [2, 0]), start.x, atol=1e-6)
    data.to_frame().to_csv(tmp_path / "well.csv")
    assert functools.partial(uq.read_table, tmp_path / "well.csv", time="t", states="x")().names == ("x",)
    data.to_frame().assign(conc=2.5).to_csv(tmp_path / "plate.csv")
    assert uq.read_table(tmp_path / "plate.csv", time="t", states="x", run="conc", inputs=["conc"]).input_names == (
        "conc",
    )
    grids = {"time": np.arange(12.0), "lat": np.arange(13.0), "lon": np.arange(14.0)}
    dataset = xr.DataArray(np.random.default_rng(0).random((12, 13, 14)), grids).to_dataset(name="u")
    assert uq.Field.from_xarray(dataset, t="time", x="lon", y="lat").values.shape == (1, 12, 14, 13)


def test_the_reference_lists_every_public_name():
    assert set(re.findall(r"::: uqsindy\.(\w+)", (ROOT / "docs/reference.md").read_text())) == set(uq.__all__)
