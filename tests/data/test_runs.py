"""Data from arrays: what is accepted, and what is refused at the door."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import uqsindy as uq
from uqsindy.data.names import identifier
from uqsindy.library.expressions import Symbol
from uqsindy.library.parsing import parse

T = np.arange(5.0)
X = np.column_stack([T**2, np.cos(T)])


def changed(array, index, value):
    copy = array.astype(object if isinstance(value, str) else float)
    copy[index] = value
    return copy


@pytest.mark.parametrize(
    ("x", "t", "options", "message"),
    [
        (changed(X, (3, 1), np.inf), T, {}, "'y' is infinite at t 3"),
        (X, changed(T, 2, np.nan), {}, "time at index 2 is missing"),
        (X[:4], T, {}, "4 rows but t has 5"),
        (X.T, T, {}, "transposed"),
        ([X[:, 0], X[:, 1]], T, {}, "transposed"),
        (T, X, {}, r"Data\(x, t\)"),
        (changed(X, (1, 0), "high"), T, {}, r"'high' at index \[1, 0\]"),
        (X + 1j, T, {}, "complex"),
        (X[:2], T[:2], {}, "too few points.*minimum is 3"),
        ([], [], {}, "too few points"),
        ([X, X[:1]], [T, T[:1]], {}, "too few points in run '1'"),
        (changed(X, (slice(None), 0), 7), T, {}, "'x' is constant"),
        (changed(X, (slice(None), 1), np.nan), T, {}, "'y' has no values.*hidden"),
        ([X, X[:, :1]], [T, T], {}, "different numbers of states"),
        ([X], [T, T], {}, "list of 2 arrays"),
        (X, 0.1, {}, "time of each row"),
        (X, T, {"names": ["a"]}, "2 states but names has 1"),
        (X, T, {"names": ["a b", "a-b"]}, "would all be called 'a_b'"),
        (X, T, {"inputs": {"x": T}}, "would all be called 'x'"),
        (X, T, {"inputs": {"u": T[:3]}}, "Input 'u' has shape"),
        (X, T, {"inputs": {"u": changed(T, 4, np.nan)}}, "given from time 0 to 3"),
        (X, T, {"errors": [0.1, 0.0]}, "error bar of 'y'"),
        (X, T, {"inputs": {"u": T}, "between": {"u": "cubic"}}, "'held', 'linear', 'smooth'"),
        (X, T, {"between": {"x": "held"}}, "no input 'x'"),
        (X, T, {"doses": [(0, 1)]}, "doses must map"),
        (X, T, {"doses": {"x": [0, 12]}}, r"list of \(time, amount\)"),
        (X, T, {"doses": {"x": [(0, np.nan)]}}, "not one finite number"),
        (X, T, {"doses": {"x": [("2024-01-01", 1)]}}, "no dates"),
        ([X, X], T, {"doses": {"x": [[(0, 1)]] * 3}}, "for 3 runs, but there are 2"),
        (X, T, {"limits": {"x": 0.5}}, "a low and a high"),
        (X, T, {"limits": {"x": (2, 1)}}, "low one first"),
        (X, T, {"limits": {"x": (50, None)}}, "Every value of 'x' is at or beyond a limit"),
        (X, T, {"limits": {"z": (0, 1)}}, "no state 'z'"),
        (X, T, {"censored": T}, "-1, 0 or 1"),
        (X, T, {"angles": ["z"]}, "no state 'z'"),
        (np.ones((5, 61)), T, {}, "61 states, and the limit is 60"),
        ([X] * 10_001, [T] * 10_001, {}, "10,001 runs"),
    ],
)
def test_bad_input_names_its_cause(x, t, options, message):
    with pytest.raises(uq.DataError, match=message):
        uq.Data(x, t, **options)


@given(st.permutations(range(5)))
def test_rows_are_sorted_together(order):
    run = uq.Data(X[order], T[order], inputs={"u": 2 * T[order]}, errors=1 + X[order] ** 2).runs[0]
    for found, expected in [(run.t, T), (run.x, X), (run.inputs[:, 0], 2 * T), (run.errors, 1 + X**2)]:
        assert_array_equal(found, expected)


def test_repeated_times_are_kept_in_order():
    assert_array_equal(uq.Data([1, 2, 3, 4], [1, 0, 1, 2]).runs[0].x[:, 0], [2, 1, 3, 4])


@pytest.mark.parametrize(("width", "names"), [(1, "x"), (3, "x y z"), (4, "x0 x1 x2 x3")])
def test_default_names(width, names):
    assert uq.Data(np.tile(T[:, None], width), T).names == tuple(names.split())


@pytest.mark.parametrize("x", [[1, None, 3, 4], np.ma.masked_equal([1, 9, 3, 4], 9), [1, pd.NA, 3, 4]])
def test_blanks_become_nan(x):
    assert_array_equal(uq.Data(x, range(4)).runs[0].x[:, 0], [1, np.nan, 3, 4])


def test_later_changes_to_the_arrays_do_not_reach_the_data():
    x = X.copy()
    data = uq.Data(x, T)
    x[:] = 0
    assert_array_equal(data.runs[0].x, X)


def test_runs_may_be_short_or_lack_a_species():
    data = uq.Data([X[:2], X[2:4] * [0, 1], X[3:]], [T[:2], T[2:4], T[3:]])
    assert [len(run.t) for run in data.runs] == [2, 2, 2]


def test_frames_as_runs_are_matched_by_column_name():
    frame = pd.DataFrame(X, columns=["a", "b"])
    data = uq.Data([frame, frame[["b", "a"]]], T)
    assert data.names == ("a", "b")
    assert_array_equal(data.runs[1].x, X)


def test_inputs_are_sampled_or_constant_for_each_run():
    data = uq.Data([X, X[:3]], [T, T[:3]], inputs={"dose": [1, 5], "u": [changed(T, 2, np.nan), 7]})
    assert_array_equal(data.runs[0].inputs, np.column_stack([np.ones(5), T]))
    assert_array_equal(data.runs[1].inputs, [[5, 7]] * 3)


def test_dates_count_in_days_from_the_earliest():
    data = uq.Data(X[:3], pd.to_datetime(["2024-03-01 00:00", "2024-02-28 00:00", "2024-03-01 12:00"]))
    assert data.time_origin == "2024-02-28"
    assert_array_equal(data.runs[0].t, [0, 2, 2.5])


def test_select_keeps_the_clock():
    data = uq.Data([X, 2 * X], [T, T + 10], names=["a (m)", "b"], run_labels=["early", "late"], errors=0.5)
    part = data.select(states="a (m)", start=11, end=13)
    assert (part.names, part.labels, [run.label for run in part.runs]) == (("a",), {"a": "a (m)"}, ["late"])
    assert_array_equal(part.runs[0].t, [11, 12, 13])
    assert_array_equal(part.runs[0].x, 2 * X[1:4, :1])
    assert_array_equal(data.select(runs=-1).runs[0].x, data.select(runs=["late"]).runs[0].x)
    with pytest.raises(uq.DataError, match="'early', 'late'"):
        data.select(runs="middle")


def test_numbers_are_labels_before_they_are_positions():
    data = uq.Data([X, 2 * X], T, run_labels=[1, 2])
    assert [data.select(runs=run).runs[0].label for run in (1, 2, "1", 2.0, np.int64(1), -1)] == list("121212")
    with pytest.warns(UserWarning, match="taken as a position: run '1'"):
        assert data.run_index(0) == 0
    with pytest.raises(uq.DataError, match="names a run twice"):
        data.select(runs=[2, -1])
    assert uq.Data([X, X], T, run_labels=["a", "b"]).run_index(1) == 1


@pytest.mark.parametrize("end", ["2024-01-20", pd.Timestamp("2024-01-20"), np.datetime64("2024-01-20"), 3])
def test_select_takes_dates(end):
    data = uq.Data(X, pd.date_range("2024-01-17", periods=5))
    assert_array_equal(data.select(start=pd.Timedelta(hours=12), end=end).runs[0].t, [1, 2, 3])


@pytest.mark.parametrize(
    "doses",
    [
        {"a (g)": [[(6, 2), (-1, 1), (6, 0.5)], []], "gut": [(0, 3)]},
        [{"a": np.array([[-1, 1], [6, 2.5]]), "gut": [(0, 3)]}, {"gut": [(0, 3)]}],
    ],
)
def test_doses_are_sorted_for_each_run_and_outlast_a_selection(doses):
    first, second = uq.Data([X, X], T, names=["a (g)", "b"], doses=doses).select(states="b", start=1).runs
    assert {name: pairs.tolist() for name, pairs in first.doses.items()} == {"a": [[-1, 1], [6, 2.5]], "gut": [[0, 3]]}
    assert (second.doses["a"].shape, first.start, second.start) == ((0, 2), -1, 0)
    assert_array_equal(second.shifted(10).doses["gut"], [[10, 3]])


def test_values_beyond_a_limit_say_only_that():
    data = uq.Data(changed(X, (4, 0), np.inf)[::-1], T[::-1], limits={"x": (1, 9)})
    assert_array_equal(data.runs[0].x, np.column_stack([[1, 1, 4, 9, 9], X[:, 1]]))
    assert_array_equal(data.select(states="x", start=1).runs[0].censored[:, 0], [-1, 0, 1, 1])
    assert data.select(states="y").limits == {}
    assert uq.Data(X, T, limits={"x": (-1, None)}).runs[0].censored is None


def test_the_first_release_stored_less():
    stored = uq.Data(X, T, inputs={"u": T > 2}).to_dict()
    old = {key: value for key, value in stored.items() if key not in ("limits", "angles", "between")}
    old["runs"] = [{key: run[key] for key in ("label", "t", "x", "inputs", "errors")} for run in stored["runs"]]
    data = uq.Data.from_dict(old)
    assert (stored["between"], data.between) == ({"u": "held"}, {"u": "linear"})
    assert (data.limits, data.angles, data.runs[0].doses, data.runs[0].censored) == ({}, (), {}, None)


def test_round_trip():
    stated = {"doses": {"a": [(1, 2)]}, "limits": {"a": (None, 9)}, "angles": "b", "between": "smooth"}
    data = uq.Data(X, T, names=["a (m)", "b"], inputs={"u": T}, errors={"a": 1, "b": T + 1}, time_name="s", **stated)
    back = uq.Data.from_dict(data.to_dict())
    assert (repr(back), back.labels) == (repr(data), data.labels)
    pd.testing.assert_frame_equal(back.to_frame(), data.to_frame())
    assert_array_equal(back.runs[0].errors[:, 1], T + 1)
    assert repr(back).startswith("Data(states a, b; angles b; inputs u (smooth); 1 dose of a; 5 rows; 2 at a limit")
    assert back.limits == {"a": (None, 9)}


@pytest.mark.parametrize(
    ("header", "name"),
    [
        ("Height (m)", "Height"),
        ("Drop #", "Drop"),
        ("in bed", "in_bed"),
        ("[O2]", "O2"),
        ("14C", "x14C"),
        ("lambda", "lambda_"),
        ("θ [rad]", "θ"),
    ],
)
def test_headers_become_names(header, name):
    assert identifier(header) == name


def test_units_stay_where_they_tell_headers_apart():
    assert uq.Data(X, T, names=["Mass (wet)", "Mass (dry)"]).names == ("Mass_wet", "Mass_dry")


@given(st.text())
@example("¨")
def test_any_header_gives_a_name_that_terms_can_use(header):
    assert parse(identifier(header)) == Symbol(identifier(header))


def test_inputs_may_be_listed_by_name_or_by_run():
    t = np.arange(6.0)
    x, own = [np.exp(-t), np.exp(-2 * t)], [{"u": np.sin(t), "c": 1.0}, {"c": 2.0, "u": np.cos(t)}]
    data = uq.Data(x, [t, t], inputs=own)
    assert data.input_names == ("u", "c")
    assert np.array_equal(data.runs[1].inputs, np.column_stack([np.cos(t), 2 + 0 * t]))
    with pytest.raises(uq.DataError, match="same names"):
        uq.Data(x, [t, t], inputs=[own[0], {"u": t}])
