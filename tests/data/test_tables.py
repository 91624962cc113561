"""Tables as people save them give the clean table's values, or a message that names the cause."""

import datetime

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import uqsindy as uq

CLEAN = "t,a,b\n0,1.5,-2\n1,1234.25,\n2,0.5,4\n"
VALUES = [[1.5, -2], [1234.25, np.nan], [0.5, 4]]


@pytest.fixture
def read(tmp_path):
    def read(text, saved_as="utf-8", time="t", **options):
        (tmp_path / "table.csv").write_bytes(text.encode(saved_as))
        return uq.read_table(tmp_path / "table.csv", time=time, **options)

    return read


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", " , "),
        CLEAN.replace("\n", ",\n"),
        "sep=;\n" + CLEAN.replace(",", ";").replace(".", ","),
        "t;a;b\n0;1,5;−2\n1;1.234,25;n/a\n2;0,5;4\n",
        "t;a;b\n0;1,5;-2\n1;1\u00a0234,25;-\n2;5,0E-01;4\n",
        't,a,b\n0,"1,5",-2\n1,"1234,25",\n2,"0,5",4\n',
        CLEAN.replace("1234.25", '"1,234.25"'),
        "# t, in hours,,\nMy results\nt,12:30\n\n" + CLEAN,
        "# t a b\n0  1.5 -2\n 1 1234.25 nan\n2 0.5 4 \n",
        "t,a,b\nh,(kg),m/s\n0,1.5,-2\n,,\n\n#9,9,9\n1,1234.25,#N/A\n2,0.5,4\n\nSource: lab book\n",
        ",t,a,b\n0,0,1.5,-2\n1,1,1234.25,\n2,2,0.5,4\n",
        '"t (h)",a [kg],"b\n(m/s)"\n2,0.5,4\n0,1.5,-2\n1,1234.25,\n',
    ],
)
def test_forms_of_one_table(read, text):
    data = read(text)
    assert data.names == ("a", "b")
    assert_array_equal(data.runs[0].t, [0, 1, 2])
    assert_array_equal(data.runs[0].x, VALUES)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("t,a,b\n", "no rows"),
        (CLEAN.replace("t,", "time,"), "'time', 'a', 'b'"),
        (CLEAN.replace("0.5", "<LOQ"), "'a' holds '<LOQ' in line 4.*as in <0.5"),
        ("t\ta\n0\t850\n1\t990\n2\t1.250\n3\t1.900\n", "'1.250' in line 4.*decimal="),
        (CLEAN + "\nt,a,b,c\n0,1,2,3\n1,2,3,4\n2,3,4,5\n", "starts in line 1 and another in line 6"),
        ("# t a\n0 1\n1 2\n# t a\n0 3\n1 4\n", "starts in line 1 and another in line 4"),
        ("t,a\n0,1\n\nSecond\nc,t,a\n0,1,2\n1,2,3\n2,3,4\n", "starts in line 1 and another in line 5"),
        (CLEAN.replace("\n2,", "\n#DIV/0!,"), "'#DIV/0!' in line 4"),
        (CLEAN.replace("0.5", "0,5"), "Line 4 has 4 cells"),
        (CLEAN.replace("0.5,", ""), "Line 4 has 2 cells"),
        (CLEAN.replace("\n2,", "\n,"), "missing in line 4"),
        (CLEAN.replace("0.5", "inf"), "'a' is infinite"),
        (CLEAN.replace(",b", ",a"), "Several columns are called 'a'"),
        (CLEAN + "Total,1236.25,2\n", "'Total' in line 5"),
        ("t;a\n0;1.234\n1;2.345\n2;999\n", "decimal="),
        ('t,a\n0,"1,234"\n1,"2,345"\n2,999\n', "decimal="),
        ("t;a\n0;1,5\n1;2.5\n2;3,5\n", "'2.5' in line 3.*decimal mark"),
        ("t,a\n01/02/2024,1\n02/02/2024,2\n03/02/2024,3\n", "date_format='%d/%m/%Y' or '%m/%d/%Y'"),
        ("t,a\n2024-02-28,1\n2024-02-30,2\n2024-03-01,3\n", "'2024-02-30' in line 3"),
        ("t,a\n23:58:00,1\n23:59:00,2\n00:01:00,3\n", "midnight"),
        ("t,what,n\n0,a,1\n0,b,2\n1,a,3\n1,b,4\n", r"run='what'.*long=\('what', 'n'\)"),
        ("t,rep,a\n0,1,5\n1,1,4\n2,1,3\n0,2,6\n1,2,4\n2,2,2\n", "'rep' seems to tell runs apart"),
    ],
)
def test_doubtful_tables_are_refused(read, text, message):
    with pytest.raises(uq.DataError, match=message):
        read(text)


def test_options_settle_the_doubt(read):
    text = "t;a\n01/02/2024;1.234\n02/02/2024;2.345\n03/02/2024;999\n"
    european = read(text, decimal=",", date_format="%d/%m/%Y").runs[0]
    american = read(text, decimal=".", date_format="%m/%d/%Y").runs[0]
    assert_array_equal([european.t, european.x[:, 0]], [[0, 1, 2], [1234, 2345, 999]])
    assert_array_equal([american.t, american.x[:, 0]], [[0, 31, 60], [1.234, 2.345, 999]])


@pytest.mark.parametrize(
    ("header", "encoding"),
    [("a (°C)", "cp1252"), ("±", "cp1252"), ("a (°C)", "utf-16"), ("θ", "utf-16"), ("θ", "utf-8"), ("Δx", "utf-8")],
)
def test_usual_encodings_need_no_option(read, header, encoding):
    data = read(CLEAN.replace(",a", f",{header}"), encoding)
    assert list(data.labels.values()) == [header, "b"]
    assert_array_equal(data.runs[0].x, VALUES)


def test_other_encodings_are_named(read):
    text = CLEAN.replace(",a", ",Масса")
    assert read(text, "cp1251", encoding="cp1251").names == ("Масса", "b")
    for wrong in ("utf-8", "runes"):
        with pytest.raises(uq.DataError, match="encoding="):
            read(text, "cp1251", encoding=wrong)


@pytest.mark.parametrize(
    "notes", [('"oops', "", "", ""), ("", "", '"oops', ""), ("ok", '"', '"', "x"), ('"', "x", "y", '"')]
)
@pytest.mark.parametrize("row", ["{t},{a},{note}", "{t},{note},{a}", "{note},{t},{a}"])
def test_stray_quotes_swallow_no_rows(read, notes, row):
    lines = [row.format(t=t, a=t**2, note=note) for t, note in enumerate(notes)]
    with pytest.raises(uq.DataError, match=r'quote \("\) in line [2-4]'):
        read("\n".join([row.format(t="t", a="a", note="note"), *lines]), states="a")


def test_notes_may_span_lines_and_mention_the_time(read):
    text = 'Exported,today\nt,12:30\n1 plate,x\nt,a,note\n# t, a\n0,1,"wet, grey,\nand cold"\n1,2,t\n2,4,5" tall\n'
    assert_array_equal(read(text, states="a").runs[0].x[:, 0], [1, 2, 4])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"time": 0}, "header of the column"),
        ({"decimal": ";"}, "decimal must be"),
        ({"errors": [1, 2]}, "errors holds"),
        ({"doses": "b"}, "doses must map"),
        ({"doses": {"a": 5}}, "doses must map"),
        *(({"date_format": form}, "is not a format") for form in ("%Q", "%d%d", "dd/mm/yyyy", "mixed", "", 5)),
        ({"date_format": "%d/%m/%Y"}, "'0' in line 2, which does not fit"),
    ],
)
def test_bad_options_name_their_cause(read, options, message):
    with pytest.raises(uq.DataError, match=message):
        read(CLEAN, **options)


@pytest.mark.parametrize(
    "form", ["%Y-%m-%d", "%Y/%m/%d", "%d.%m.%Y", "%m/%d/%y", "%d/%m/%Y %H:%M", "%d %b %Y", '"%B %d, %Y"']
)
def test_dates(read, form):
    days = [0, 1, 2, 14]
    dates = [datetime.datetime(2024, 5, 30) + datetime.timedelta(day) for day in days]
    data = read("t,a\n" + "".join(f"{date:{form}},{i}\n" for i, date in enumerate(dates)))
    assert data.time_origin == "2024-05-30"
    assert_array_equal(data.runs[0].t, days)


def test_clock_changes_and_durations(read):
    zoned = "t,a\n2024-03-31T01:00+01:00,1\n2024-03-31T03:00+02:00,2\n2024-03-31T04:00+02:00,3\n"
    assert_allclose(read(zoned).runs[0].t * 24, [0, 1, 2])
    assert_array_equal(read("t,a\n0:00:00,1\n0:10:30,2\n25:00:00,3\n").runs[0].t, [0, 630, 90_000])


def test_runs_inputs_and_error_bars(read):
    rows = [
        f"{drug},{rep},{t},{t + rep},0.{rep},{dose}"
        for drug, dose in [("none", 0), ("B", 5)]
        for rep in (1, 2)
        for t in (0, 1)
    ]
    text = "Drug,Rep #,Time (s),Height (m),sd,Dose (mg)\n" + "\n".join(rows)
    data = read(text, time="Time (s)", run=["Drug", "Rep #"], inputs="Dose (mg)", errors={"Height (m)": "sd"})
    assert [run.label for run in data.runs] == ["none, 1", "none, 2", "B, 1", "B, 2"]
    assert data.labels == {"Height": "Height (m)", "Dose": "Dose (mg)"}
    last = data.runs[-1]
    assert_array_equal(np.hstack([last.x, last.errors, last.inputs]), [[2, 0.2, 5], [3, 0.2, 5]])
    assert read(text, time="Time", run="Drug", states={"Height (m)": "h"}).names == ("h",)


@pytest.mark.parametrize(("third", "message"), [("", "belongs to no run"), ("Ball", "differ only in case")])
def test_doubtful_run_labels(read, third, message):
    with pytest.raises(uq.DataError, match=message):
        read(f"id,t,a\nball,0,1\nball,1,2\n{third},2,3\n{third},3,4\n", run="id")


def test_labels_that_start_like_comments(read):
    data = read("id,t,a\ncontrol,0,1\ncontrol,1,2\n# treated\n#1,0,3\n#1,1,4\n", run="id")
    assert [run.label for run in data.runs] == ["control", "#1"]


@pytest.mark.parametrize("other", ["13C", "N2"])
def test_names_that_start_with_a_percent_sign(read, other):
    text = "what,t,n\n" + "".join(f"{name},{t},{t + 1}\n" for t in range(3) for name in (other, "%O2"))
    assert list(read(text, long=("what", "n")).labels.values()) == [other, "%O2"]


@pytest.mark.parametrize("start", ["#A", "# A", "%A", "#C", "//A"])
def test_a_row_that_may_be_commented_out_is_not_guessed(read, start):
    with pytest.raises(uq.DataError, match="Line 4 starts with .* comment or a label"):
        read(f"id,t,a\nA,0,1\nA,1,2\n{start},2,99\nB,0,3\nB,1,4\n", run="id")


def with_times(times):
    return "t;a\n" + "".join(f"{time};{i}\n" for i, time in enumerate(times.split("|")))


@pytest.mark.parametrize(
    ("times", "origin", "hours"),
    [
        ("1/13/2024 12:00 pm|1/13/2024 1:00 pm|1/14/2024 1:00 am", "2024-01-13 12:00:00", [0, 1, 13]),
        ("1/13/2024 12:00 AM|1/13/2024 12:30:00 PM|1/14/2024", "2024-01-13", [0, 12.5, 24]),
        ("13.1.2024, 1:00 PM|13.1.2024, 2 p.m.|13.1.2024, 23:00", "2024-01-13 13:00:00", [0, 1, 10]),
        ("2024-01-13 1:00 PM|2024-01-13 11:00 PM|2024-01-14 1:00 AM", "2024-01-13 13:00:00", [0, 10, 12]),
        ("3/31/2024 1:00 GMT+1|3/31/2024 3:00 GMT+2|3/31/2024 4:00 +0200", "2024-03-31", [0, 1, 2]),
        ("Jan 2024|Feb 2024|March 2024", "2024-01-01", [0, 31 * 24, 60 * 24]),
        ("5-Jan-24|6-Jan-24|15-Jan-24", "2024-01-05", [0, 24, 240]),
        ("30SEP2024|Tue, 1st Oct 2024|2 October 2024", "2024-09-30", [0, 24, 48]),
        ("12/31/68|12/31/69|12/31/70", "1968-12-31", [0, 365 * 24, 730 * 24]),
        ("12/30/99|12/31/99|1/1/00", "1999-12-30", [0, 24, 48]),
        ("11:00 AM|12:00 PM|1:30 PM", None, [11, 12, 13.5]),
    ],
)
def test_dates_and_clocks_as_people_write_them(read, times, origin, hours):
    data = read(with_times(times))
    assert data.time_origin == origin
    assert_allclose(data.runs[0].t * (24 if origin else 1 / 3600), hours)
    assert_array_equal(data.runs[0].x[:, 0], [0, 1, 2])


@pytest.mark.parametrize(
    ("times", "form", "steps"),
    [
        ("20240130|20240131|20240201", "%Y%m%d", [1, 1]),
        ("202311|202312|202401", "%Y%m", [30, 31]),
        ("240130|240131|240201", "%y%m%d", [1, 1]),
        ("30012024|31012024|1022024", "%d%m%Y", [1, 1]),
        ("202401311250|202401311300|202401311310", "%Y%m%d%H%M", [1 / 144, 1 / 144]),
        ("2024365|2024366|2025001", "%Y%j", [1, 1]),
        ("0930|0950|1010", "%H%M", [1200, 1200]),
        ("24-01-15|24-01-16|24-01-18", "%y-%m-%d", [1, 2]),
        ("1/2/2024 6:00 am|1/2/2024 6:00 pm|2/2/2024", "%d/%m/%Y", [0.5, 0.25]),
    ],
)
def test_the_format_that_an_error_offers_gives_the_right_gaps(read, times, form, steps):
    with pytest.raises(uq.DataError, match=f"date_format=.*'{form}'"):
        read(with_times(times))
    assert_allclose(np.diff(read(with_times(times), date_format=form).runs[0].t), steps)


@pytest.mark.parametrize("times", ["100000|150000|200000", "1706700000|1706703600|1706707200", "1999|2000|2001"])
def test_large_times_are_still_numbers(read, times):
    assert_array_equal(read(with_times(times)).runs[0].t, list(map(float, times.split("|"))))


@pytest.mark.parametrize(
    ("times", "form", "message"),
    [
        ("22:00:00|23:00:00|00:00:00|01:00:00", None, "'00:00:00' in line 4.*Add the full dates"),
        ("09:00:00|13:00:00|17:00:00|09:05:00", None, "'09:05:00' in line 5.*Add the full dates"),
        ("11:00 PM|11:30 PM|12:15 AM", None, "Add the full dates"),
        ("22:00|23:00|00:00", "%H:%M", "Add the full dates"),
        ("30 Dec|31 Dec|1 Jan", "%d %b", "Add the full dates"),
        ("10:00|10:30|11:00", None, "date_format="),
        ("1/31/05|1/31/35|1/31/65|1/31/90", None, "century"),
    ],
)
def test_times_that_come_round_again_are_not_reordered(read, times, form, message):
    with pytest.raises(uq.DataError, match=message):
        read(with_times(times), date_format=form)


def test_clocks_may_start_again_in_each_run(read):
    data = read("id,t,a\nA,9:00:00,1\nA,9:01:00,2\nB,8:00:00,3\nB,8:02:00,5\n", run="id")
    assert [np.ptp(run.t) for run in data.runs] == [60, 120]


def test_a_stated_clock_keeps_the_afternoon(read):
    data = read(with_times("11:00 AM|12:00 PM|01:00 PM"), date_format="%H:%M %p")
    assert_array_equal(data.runs[0].t / 3600, [11, 12, 13])


def test_a_spreadsheet_clock_that_passes_midnight(tmp_path):
    book = openpyxl.Workbook()
    for row in [["t", "a"], *([datetime.time(hour), hour] for hour in (22, 23, 0, 1))]:
        book.active.append(row)
    book.save(path := tmp_path / "night.xlsx")
    with pytest.raises(uq.DataError, match="row 4.*midnight"):
        uq.read_table(path, time="t")


def test_cells_beyond_a_limit(read):
    text = "t;c (mg/L);d\n0;<0,5;1\n1;2;≥ 10\n2;0,75;4\n3;< 0,5;0\n"
    data = read(text, states={"c (mg/L)": "conc", "d": "d"}, limits={"d": (0, None)}, angles="c (mg/L)")
    assert_array_equal(data.runs[0].x, [[0.5, 1], [2, 10], [0.75, 4], [0.5, 0]])
    assert_array_equal(data.runs[0].censored, [[-1, 0], [0, 1], [0, 0], [-1, -1]])
    assert (data.limits, data.angles) == ({"conc": (0.5, None), "d": (0, 10)}, ("conc",))
    with pytest.raises(uq.DataError, match="'<0,5' in line 2"):
        read(text, inputs="c (mg/L)")


def test_doses_in_rows_of_their_own(read):
    text = "id,t,amt,dv,dvid\n1,0,100,.,0\n1,0,0,98,2\n1,24,.,9,1\n1,24,50,.,0\n1,36,,<1,1\n2,6,,3,1\n2,9,,2,1\n"
    first, second = read(text, run="id", long=("dvid", "dv"), states={"1": "conc"}, doses={"gut": "amt"}).runs
    assert_array_equal(first.doses["gut"], [[0, 100], [24, 50]])
    assert_array_equal([first.t, first.x[:, 0], first.censored[:, 0]], [[0, 24, 36], [np.nan, 9, 1], [0, 0, -1]])
    assert second.doses["gut"].shape == (0, 2)
    assert read(text, run="id", long=("dvid", "dv"), doses={"gut": "amt"}).names == ("x2", "x1")


def test_doses_on_dates(read):
    data = read("t,a,amt\n2024-01-30,,5\n2024-02-01,1,\n2024-02-02,3,2\n2024-02-04,2,\n", doses={"a": "amt"})
    assert_array_equal(data.runs[0].doses["a"], [[0, 5], [3, 2]])


def test_a_dose_written_in_every_row_is_not_repeated(read):
    text = "id,Dose,t,a\n1,4,0,0\n1,4,1,3\n1,4,2,2\n2,5,0,0\n2,5,1,4\n"
    with pytest.raises(uq.DataError, match=r"size of one dose.*\[\(0, 'Dose'\)\]"):
        read(text, run="id", doses={"gut": "Dose"})
    data = read(text, run="id", doses={"gut": [(0, "Dose"), (12, 1)]})
    assert [run.doses["gut"].tolist() for run in data.runs] == [[[0, 4], [12, 1]], [[0, 5], [12, 1]]]
    with pytest.raises(uq.DataError, match="line 5, but a dose at a stated time needs one amount"):
        read(text, doses={"gut": [(0, "Dose")]})
    with pytest.raises(uq.DataError, match="line 3, for the second time"):
        read("t,a,amt\n0,1,5\n0,1.1,5\n1,2,\n2,1,\n", doses={"a": "amt"})


def test_a_column_may_tell_runs_apart_and_be_an_input(read):
    text = "drug,t,a\n" + "".join(f"{drug},{t},{t * drug + t}\n" for drug in (0, 0.25, 2) for t in range(3))
    data = read(text, run="drug", inputs="drug", between="held")
    assert {run.label: set(run.inputs[:, 0]) for run in data.runs} == {"0": {0}, "0.25": {0.25}, "2": {2}}
    assert data.between == {"drug": "held"}
    with pytest.raises(uq.DataError, match="'drug' seems to tell runs apart"):
        read(text, inputs="drug")


def test_long_rows_that_disagree_about_an_input(read):
    with pytest.raises(uq.DataError, match="time 1.0 give an input different values"):
        read("t,what,n,u\n0,a,1,0\n1,a,2,0\n1,b,3,5\n2,b,4,5\n", long=("what", "n"), inputs="u")


def test_long_format_keeps_repeats_and_error_bars(read):
    text = "t,what,n,sd\n0,a,1,.1\n1,a,2,.2\n1,a,3,.3\n0,b,4,.4\n2,b,5,.5\n0,u,0,\n2,u,8,\n"
    run = read(text, long=("what", "n"), inputs="u", errors="sd").runs[0]
    assert_array_equal(run.t, [0, 1, 1, 2])
    assert_array_equal(run.x, [[1, 4], [2, np.nan], [3, np.nan], [np.nan, 5]])
    assert_allclose(run.errors, run.x / 10)
    assert_array_equal(run.inputs[:, 0], [0, 4, 4, 8])


def test_spreadsheet(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Notes", "nothing here"])
    sheet, day = book.create_sheet("Counts"), datetime.datetime(2024, 1, 1)
    for row in [
        ["Title"],
        [],
        [None, "t", "a", "b"],
        [None, day, 1.5, -2],
        [],
        [None, day.replace(day=2), "1234,25"],
    ]:
        sheet.append(row)
    sheet.append([None, day.replace(day=3), 0.5, 4])
    book.save(path := tmp_path / "book.xlsx")
    run = uq.read_table(path, time="t").runs[0]
    assert_array_equal(run.t, [0, 1, 2])
    assert_array_equal(run.x, VALUES)

    book.copy_worksheet(sheet)
    book.save(path)
    with pytest.raises(uq.DataError, match="sheet="):
        uq.read_table(path, time="t")
    assert_array_equal(uq.read_table(path, time="t", sheet="Counts").runs[0].x, VALUES)
    path.write_text(CLEAN)
    with pytest.raises(uq.DataError, match="not a readable spreadsheet"):
        uq.read_table(path, time="t")


def test_frame_with_time_as_index_and_nullable_columns():
    frame = pd.DataFrame({"a": pd.array([1, None, 3, 4], dtype="Int64")}, pd.date_range("2024", periods=4, name="day"))
    run = uq.Data.from_frame(frame, time="day").runs[0]
    assert_array_equal([run.t, run.x[:, 0]], [[0, 1, 2, 3], [1, np.nan, 3, 4]])


@given(
    st.lists(st.floats(-1e30, 1e30), min_size=3, max_size=8, unique=True),
    st.sampled_from([(",", "."), (";", ","), (";", "."), ("\t", ","), ("\t", ".")]),
)
def test_what_pandas_writes_is_read_exactly(tmp_path_factory, values, marks):
    path = tmp_path_factory.mktemp("tables") / "table.csv"
    pd.DataFrame({"t": 0.5 * np.arange(len(values)), "a": values}).to_csv(path, sep=marks[0], decimal=marks[1])
    assert_array_equal(uq.read_table(path, time="t").runs[0].x[:, 0], values)
