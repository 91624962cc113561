"""The command line, as a user types it."""

import inspect
import io
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import uqsindy as uq
from uqsindy.cli import main

QUICK = ["--noise", "normal", "--method", "gaussian", "--process-noise", "0"]


@pytest.fixture
def folder(decay_data, decay_fit, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run = decay_data().runs[0]
    pd.DataFrame({"t": run.t, "x": run.x[:, 0]}).to_csv("decay.csv", index=False)
    decay_fit.save("decay.nc")
    return tmp_path


def python(*arguments):
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True, timeout=300)


def test_help_imports_no_numerical_library():
    done = python("-X", "importtime", "-m", "uqsindy", "fit", "--help")
    assert done.returncode == 0 and "Exit status" in done.stdout
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "argparse" in imported and not imported & {"numpy", "jax", "pandas"}


def test_fit_prints_and_saves_what_python_gives(folder, decay_fit, capsys):
    assert main(["fit", "decay.csv", "--time", "t", *QUICK, "-o", "new.nc", "--report", "new.html"]) == 0
    assert capsys.readouterr().out == f"{decay_fit}\n" == f"{uq.load('new.nc')}\n"
    assert "<h1>Equations for decay.csv</h1>" in (folder / "new.html").read_text(encoding="utf-8")


def test_a_file_states_what_is_known(folder, capsys):
    (folder / "known.toml").write_text("[equations]\nx = '-rate*x'\n", encoding="utf-8-sig")
    assert main(["fit", "decay.csv", "--time", "t", "--known", "known.toml", *QUICK]) == 0
    assert re.search(r"x' +x +required +-0\.(49|5)", capsys.readouterr().out)


def test_an_example_needs_no_file(pelts_fit, capsys):
    main(["fit", "--example", "lynx-hare", *QUICK, "--degree", "2", "--noise", "lognormal", "--quiet"])
    assert capsys.readouterr() == (f"{pelts_fit}\n", "")


def test_a_new_process_shows_the_same_fit(decay_fit, tmp_path):
    decay_fit.save(tmp_path / "fit.nc")
    done = python("-m", "uqsindy", "show", tmp_path / "fit.nc")
    assert (done.returncode, done.stdout, done.stderr) == (0, f"{decay_fit}\n", "")


@pytest.mark.parametrize(
    ("what", "text"),
    [("models", "rank"), ("summary", "xi[x, x]"), ("latex", "aligned"), ("error-models", "probability")],
)
def test_show_has_other_views(folder, capsys, what, text):
    assert main(["show", "decay.nc", "--what", what]) == 0
    assert text in capsys.readouterr().out


def test_predict_writes_the_bands(folder, decay_fit, capsys):
    command = [
        "predict",
        "decay.nc",
        "--from",
        "1",
        "--to",
        "6",
        "--points",
        "6",
        "--x0",
        "x=1.5",
        "--prob",
        "0.5",
    ]
    assert main([*command, "--plot", "bands.png"]) == 0
    printed = capsys.readouterr().out
    expected = decay_fit.predict(np.arange(1, 7), x0=[1.5]).band(0.5).squeeze()
    np.testing.assert_allclose(pd.read_csv(io.StringIO(printed))[["lower", "upper"]].T, expected)
    assert (folder / "bands.png").read_bytes().startswith(b"\x89PNG")
    assert main([*command, "-o", "bands.csv"]) == 0 and (folder / "bands.csv").read_text() == printed


def test_an_unreliable_fit_has_its_own_status(folder, decay_fit, capsys):
    uq.Posterior(decay_fit.model, decay_fit.idata, ["Draw more."], reliable=False).save("doubtful.nc")
    assert main(["show", "doubtful.nc"]) == main(["predict", "doubtful.nc"]) == 3
    assert "Draw more." in capsys.readouterr().err


@pytest.fixture
def handed_to_fit(tmp_path, monkeypatch):
    """Runs a command as far as `fit`, and returns its arguments."""
    monkeypatch.chdir(tmp_path)
    Path("pk.csv").write_bytes("id,t,amt,c (µM),u\n1,0,5,0,0\n1,1,,3,1\n1,2,,2,1\n2,0,7,0,0\n2,1,,4,2".encode("cp1252"))

    def run(*options):
        calls = []

        def record(data, library, **keywords):
            calls.append((data, library, keywords))
            raise KeyboardInterrupt

        monkeypatch.setattr(uq, "fit", record)
        assert main(["fit", "pk.csv", "--time", "t", "--run", "id", *options]) == 130
        return calls[0]

    return run


def test_only_what_was_typed_reaches_fit(handed_to_fit):
    assert handed_to_fit()[1:] == (None, {})
    assert handed_to_fit("--varying", "none")[2] == {"varying": False}
    options = "--varying CL V --noise-correlation 0 --discrete --lags 2 --diffusion 1 --terms u(t-d) --parameters d=0,6"
    _, library, keywords = handed_to_fit(*options.split())
    assert library.inner_parameters() == {"d": {"family": "Uniform", "low": 0, "high": 6}}
    assert repr(keywords.pop("diffusion")) == repr(uq.Polynomial(1))
    assert keywords == {"varying": ["CL", "V"], "noise_correlation": 0, "discrete": True, "lags": 2}


def test_an_experiment_can_be_stated(handed_to_fit):
    Path("k.toml").write_text(
        "positive = ['gut']\nobserved = {conc = 'gut/V'}\nx0 = {gut = [0, nan]}\npriors = {V = 'LogNormal(0.5, 2)'}"
    )
    options = "--doses gut=amt conc=1@0.5,2 conc=3@1 --limits conc=0.5, --angles conc --inputs u --between u=held"
    data, _, keywords = handed_to_fit("--states", "c (µM)=conc", *options.split(), "--known", "k.toml")
    doses = {name: pairs.tolist() for name, pairs in data.runs[1].doses.items()}
    assert doses == {"gut": [[0, 7]], "conc": [[0.5, 1], [1, 3], [2, 1]]}
    assert (data.limits, data.angles, data.between) == ({"conc": (0.5, None)}, ("conc",), {"u": "held"})
    known = keywords["known"]
    assert (known.positive, known.observed, known.x0) == (["gut"], {"conc": "gut/V"}, {"gut": [0, None]})
    assert (type(prior := known.priors["V"]).__name__, prior.loc, prior.scale) == ("LogNormal", 0.5, 2)


def test_doses_in_a_file_and_a_forecast_under_new_ones(tmp_path, monkeypatch, capsys):
    def level(t, times, amount):
        return sum(amount * np.exp(-0.5 * (t - time)) * (t > time) for time in times)

    monkeypatch.chdir(tmp_path)
    t = np.arange(0, 8, 0.25)
    measured = level(t, [0, 4], 2) + np.random.default_rng(0).normal(0, 0.02, len(t))
    pd.DataFrame({"t": t, "amt": 2 * np.isin(t, [0, 4]), "x": measured}).to_csv("dosed.csv", index=False)
    assert main(["fit", "dosed.csv", "--time", "t", "--doses", "x=amt", "--degree", "1", *QUICK, "-o", "fit.nc"]) == 0
    capsys.readouterr()
    assert main(["predict", "fit.nc", "--x0", "x=0", "--to", "5", "--points", "6", "--doses", "x=3@0.5,2.5"]) == 0
    median = pd.read_csv(io.StringIO(capsys.readouterr().out))["median"]
    np.testing.assert_allclose(median, level(np.arange(6), [0.5, 2.5], 3), atol=0.04)


def test_every_option_of_read_table_and_fit_is_offered(capsys):
    with pytest.raises(SystemExit):
        main(["fit", "--help"])
    offered = set(re.findall(r"--([\w-]+)", capsys.readouterr().out))
    signatures = map(inspect.signature, (uq.read_table, uq.Data.from_frame, uq.fit))
    keywords = {name for each in signatures for name, p in each.parameters.items() if p.kind is p.KEYWORD_ONLY}
    assert {name.replace("_", "-") for name in keywords} - offered == {"progress"}


def test_a_forecast_is_added_to_redirected_output(folder, capfd):
    print("earlier", flush=True)
    assert main(["predict", "decay.nc", "--points", "3", "-o", "/dev/stdout"]) == 0
    assert capfd.readouterr().out.startswith("earlier\nt")


def test_an_input_is_not_overwritten_under_another_name(folder, capsys):
    os.link("decay.nc", "link.nc")
    assert main(["predict", "decay.nc", "-o", "link.nc"]) == 2
    assert "overwrite" in capsys.readouterr().err


def test_names_that_the_output_cannot_encode_are_escaped(folder, monkeypatch):
    Path("angle.csv").write_text(Path("decay.csv").read_text().replace("x", "θ"), encoding="utf-8")
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), encoding="cp1252"))
    assert main(["fit", "angle.csv", "--time", "t", *QUICK]) == 0
    assert rb"\u03b8' =" in sys.stdout.buffer.getvalue()


def test_an_interrupt_ends_quietly(monkeypatch, capsys):
    def interrupt(*arguments, **options):
        raise KeyboardInterrupt

    monkeypatch.setattr(uq, "fit", interrupt)
    assert main(["fit", "--example", "lynx-hare"]) == 130
    assert capsys.readouterr().err == "uqsindy: interrupted\n"


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("fit absent.csv --time t", "absent.csv"),
        ("fit decay.csv", "--time"),
        ("fit decay.csv --time Year", "Year"),
        ("fit decay.csv --time t --noise pink", "lognormal"),
        ("fit decay.csv --time t --terms x+", "x+"),
        ("fit decay.csv --time t --known decay.csv", "not TOML"),
        ("fit decay.csv --time t -o decay.csv", "overwrite"),
        ("fit decay.csv --time t --known k.toml -o ./k.toml", "overwrite"),
        ("fit decay.csv --time t --report /dev/stdout", "Name a file"),
        ("fit decay.csv --time t --date-format %Q", "On the command line: --date-format"),
        ("fit decay.csv --time t --x0-prior print(1)", "not a prior"),
        ("fit decay.csv --time t --x0-prior Normal(0,-1)", "not a prior"),
        ("fit decay.csv --time t --parameters K=0,1", "inside --terms"),
        ("predict decay.nc --doses x=amt", "amounts and times"),
        ("fit decay.csv --time t --report nowhere/page.html", "nowhere"),
        ("fit --example lynx-hare --time t", "Leave it out"),
        ("show decay.csv", "not a saved uqsindy fit"),
        ("predict decay.nc --to -1", "later time"),
        ("predict decay.nc --to soon", "soon"),
        ("predict decay.nc --x0 y=1", "no state 'y'"),
        ("predict decay.nc --prob 90", "use 0.9"),
        ("predict decay.nc --plot bands.doc", ".png"),
    ],
)
def test_bad_input_gets_one_line_and_status_2(folder, capsys, command, message):
    assert main(command.split()) == 2
    out, err = capsys.readouterr()
    assert not out and err.startswith("uqsindy: error: ") and message in err
