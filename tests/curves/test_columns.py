import datetime as dt
import decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from fnn.core.columns import (
    NumberFormat,
    TimeFormat,
    holds_numbers,
    merge_spellings,
    parse_numbers,
    parse_times,
)
from fnn.core.tables import as_pandas
from fnn.core.targets import masked_r2, read_response

TIMES = pd.Series(pd.to_datetime(["2024-02-01 09:00", None, "2024-02-14 00:00"]), [5, 5, 3])


@pytest.mark.parametrize("dtype", [object, "string", "category", "string[python]"])
@pytest.mark.parametrize(
    "text",
    [
        ["1234.5", "", "-0.25"],
        [" 1,234.5 ", "N/A", "−.25"],
        ["１２３４．５", "null", "－０．２５"],
        ["1.234,5", "--", "-0,250"],
        ["1\u00a0234,50", None, "-2,5E-1"],
    ],
)
def test_numbers_as_text(text, dtype):
    numbers = parse_numbers(pd.Series(text, dtype=dtype), "x")
    np.testing.assert_array_equal(numbers, [1234.5, np.nan, -0.25], strict=True)


@pytest.mark.parametrize(
    "column",
    [
        pd.Series([1, None, 0], dtype="Int8"),
        pd.Series([1, None, 0], dtype="float32[pyarrow]"),
        pd.Series([True, None, False], dtype="boolean"),
        pd.Series([True, None, False]),
        pd.Series([decimal.Decimal(1), pd.NA, "0"]),
    ],
)
def test_numbers_of_any_type(column):
    np.testing.assert_array_equal(parse_numbers(column, "x"), [1.0, np.nan, 0], strict=True)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (["1", "<5"], "finite numbers; got '<5'"),
        (["1", "inf"], "finite numbers; got 'inf'"),
        (["1,234", "12"], "decimals or thousands; got '1,234'"),
        (["1.5", "1,5"], "one decimal mark, and has '1.5'; got '1,5'"),
    ],
)
def test_unclear_numbers_are_refused(text, message):
    with pytest.raises(ValueError, match=f"Column 'x' .*{message}"):
        parse_numbers(pd.Series(text), "x")


@pytest.mark.parametrize("dtype", [object, "category"])
@pytest.mark.parametrize(
    ("first", "last"),
    [
        ("2024-02-01T09:00:00", "2024-02-14"),
        (" 2024/2/1 9:00", "2024-02-13T24:00:00"),
        ("2024/2/1 9", "13-Feb-2024 24"),
        ("20240201 09:00", "20240214"),
        ("01.02.2024 09:00", "13.02.2024 24:00"),
        ("2/1/2024 9:00:00 AM", "2/14/2024, 12:00 AM"),
        ("Thu, 01 Feb 2024 9 am", "2024.02.14 12:00:00\u202fAM"),
        ("1-Feb-2024 09:00", "February 14, 2024"),
        ("2024年2月1日 09:00", "2024年2月14日"),
        (dt.datetime(2024, 2, 1, 9), dt.date(2024, 2, 14)),
    ],
)
def test_times_as_text(first, last, dtype):
    times = parse_times(pd.Series([first, "", last], TIMES.index, dtype), "t")
    pd.testing.assert_series_equal(times.dt.as_unit("s"), TIMES.dt.as_unit("s"))


def test_times_of_other_types_and_formats():
    for column, form in [
        (TIMES.astype("timestamp[s][pyarrow]"), None),
        (TIMES.dt.to_period("h"), None),
        (pd.Series([2024020109, None, 2024021400]), "%Y%m%d%H"),
        (pd.Series(["1/2/24 9", None, "14/2/24 0"]), "%d/%m/%y %H"),
    ]:
        assert parse_times(column, "t", form).tolist() == TIMES.tolist()
    assert parse_times(pd.Series([None, ""]), "t").isna().all()
    assert np.isnan(parse_numbers(pd.Series([None, ""]), "x")).all()


@pytest.mark.parametrize(
    "form", ["%m/%d/%Y %I:%M %p", "%d %B %Y %H:%M", "%b %d, %Y %I%p", "%Y%m%dT%H%M%S", "%d%b%Y %H"]
)
def test_every_month_and_hour(form):
    times = pd.Series(pd.date_range("2024-01-01", periods=400, freq="23h"))
    assert parse_times(times.dt.strftime(form), "t").tolist() == times.tolist()


def test_offsets_and_clock_changes():
    zoned = pd.Series(pd.date_range("2021-10-31", periods=4, freq="h", tz="Europe/London"))
    for column in (zoned, zoned.astype(str), zoned.astype("timestamp[s, Europe/London][pyarrow]")):
        assert parse_times(column, "t").tolist() == zoned.tolist()
        assert parse_times(column, "t", clock=True).dt.hour.tolist() == [0, 1, 1, 2]
    assert parse_times(pd.Series(["2024-01-01T08:00+08:00"]), "t").dt.hour.tolist() == [8]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (["01/02/2024", "02/02/2024"], "day or month comes first; got '01/02/2024'.*time_format"),
        (["13/02/2024", "02/13/2024"], "one order"),
        (["13/02/2024", "2024-02-01"], "one form"),
        (["2024-02-01 09:00Z", "2024-02-01 10:00"], "all times or none"),
        (["2024-02-30"], "that exist"),
        (["2024-13-01"], "that exist"),
        (["2024-02-01 13:00-14:00"], "single times"),
        (["2024-13-01 1:00 PM"], "that exist"),
        (["1 Feb 24 2024"], "that exist"),
        (["20241301"], "that exist"),
        (["2024-02-01 09:00 CST"], "four-digit year"),
        *(
            ([value], "four-digit year")
            for value in ("13/02/24", "today", "09:00", "1 Feb 24", 1700000000, 2024, 2024.5)
        ),
    ],
)
def test_unclear_times_are_refused(text, message):
    with pytest.raises(ValueError, match=f"Column 't' .*{message}"):
        parse_times(pd.Series(text), "t")


def test_a_spreadsheets_floats_and_truth_values():
    assert parse_numbers(pd.Series([1.234, "1,5", 2]), "flow").tolist() == [1.234, 1.5, 2]
    assert parse_numbers(pd.Series(["TRUE", "false"]), "open").tolist() == [1, 0]


def test_a_number_means_the_same_alone_and_in_its_table():
    column = pd.Series(["1.801", "2.500,5", "12", "0,125"])
    form = NumberFormat.learn(column, "x")
    alone = [form.read(column[[row]], "x")[0] for row in column.index]
    assert alone == form.read(column, "x").tolist() == [1801, 2500.5, 12, 0.125]
    assert form.read(pd.Series([1.801]), "x").tolist() == [1.801]
    with pytest.raises(ValueError, match=r"decimal mark ',' that it had in fit; got '1\.5'"):
        form.read(pd.Series(["1.5"]), "x")


def test_text_after_real_numbers_is_read_only_where_it_is_certain():
    form = NumberFormat.learn(pd.Series([1.0, 2.0]), "x")
    assert form.read(pd.Series(["1.801", "2"]), "x").tolist() == [1.801, 2]
    assert form.read(pd.Series(["1,5", "1.200,5"]), "x").tolist() == [1.5, 1200.5]
    for text in (["1.801", "2,5"], ["1,801"], ["1,801", "2,5"], ["1,801", "2.5"], ["5%"]):
        with pytest.raises(ValueError, match="Column 'x'"):
            form.read(pd.Series(text), "x")


@pytest.mark.parametrize(
    "text",
    [["12.5%", "-3 %", "0"], ["$12.50", "-$3", "0"], ["12,5 €", "-3\u00a0€", "0 €"]],
)
def test_one_unit_is_taken_off(text):
    assert parse_numbers(pd.Series(text), "x").tolist() == [12.5, -3, 0]


@pytest.mark.parametrize("cells", [["$1", "€2"], ["12%", "0.5"], ["12%", 0.5]])
def test_mixed_units_are_refused(cells):
    with pytest.raises(ValueError, match="one unit"):
        parse_numbers(pd.Series(cells), "x")


def test_the_order_of_day_and_month_is_remembered():
    early = pd.Series(["02/03/2024 10:00"])
    for shown, month in (("13/01/2024", 3), ("01/13/2024", 2)):
        form = TimeFormat.learn(pd.Series([shown]), "t")
        assert form.read(early, "t").dt.month.tolist() == [month]
        assert form.read(pd.Series(["2024-05-06"]), "t").dt.month.tolist() == [5]
    with pytest.raises(ValueError, match="month first, as it did in fit"):
        form.read(pd.Series(["13/01/2024"]), "t")
    with pytest.raises(ValueError, match="day or month comes first"):
        TimeFormat.learn(TIMES, "t").read(early, "t")


@pytest.mark.parametrize("count", [3, 9, 10, 40])
def test_numbers_or_categories(count):
    def role(values):
        return holds_numbers(pd.Series(list(values) * 3), "x")

    whole = range(1, count + 1)
    assert role([*map(str, whole), "NA"])
    assert role(f"{n / 4:05.2f}" for n in whole)
    assert role(f"{n}%" for n in whole)
    assert not role(f"{n:02}" for n in whole)
    assert not role(f"S{n}" for n in whole)
    assert not role(f"{n}-{n + 1}" for n in whole)
    with pytest.raises(ValueError, match="not both; got '1 kg'"):
        holds_numbers(pd.Series([f"{n} kg" for n in whole]), "x")
    expect, kind = (pytest.warns, UserWarning) if count < 10 else (pytest.raises, ValueError)
    with expect(kind, match="'<1'"):
        assert not role([*map(str, whole), "<1"])


def test_spellings_of_one_name_are_merged():
    names = pd.Series(["台南", "臺南", "臺南", "A\u00a0b", "A b\u200b", "A b", "a b", " ", None])
    assert merge_spellings(names).dropna().tolist() == ["臺南"] * 3 + ["A b"] * 3 + ["a b"]


@pytest.mark.parametrize("convert", [pl.from_pandas, pa.Table.from_pandas])
def test_polars_and_arrow_become_pandas(convert):
    table = pd.DataFrame(
        {
            "x": [1.5, np.nan],
            "kind": pd.Categorical(["01", None]),
            "single": np.array([0.1, np.nan], np.float32),
            "count": [1, 2**60],
            "name": ["a", None],
            "y": [0.1, 2.0],
            "time": pd.date_range("2021-06-01", periods=2, tz="Europe/London", unit="us"),
        }
    )
    for part in (table, table[["x", "y"]], table[["count"]], table[["x", "count"]][:0]):
        pd.testing.assert_frame_equal(as_pandas(convert(part)), part)


def test_targets_keep_their_format_and_order():
    _, outputs = read_response(pd.DataFrame({"a": ["1.801", "2,5"], "b": ["1.801", "2.5"]}))
    assert outputs.read(pl.DataFrame({"b": ["1.801"], "a": ["1.801"]})).tolist() == [[1801, 1.801]]
    with pytest.raises(ValueError, match=r"labels such as 'case', 'control'.*classifier"):
        read_response(np.array(["case", "control"]))
    with pytest.raises(ValueError, match="censored"):
        read_response(np.zeros(3, [("event", "?"), ("time", "f8")]))


def test_r2_leaves_out_what_was_not_observed():
    values = np.array([[1, np.nan], [2, 5], [3, np.nan], [np.nan, np.nan]])
    assert masked_r2(values, np.array([[1, 0], [2, 0], [4, 0], [9, 0]])) == 0.5


@pytest.mark.parametrize("text", ["1’234.5", "1\u2009234,5", "EUR 1,234.5", "1234.5 CHF"])
def test_other_marks_between_thousands_and_currency_codes(text):
    assert parse_numbers(pd.Series([text]), "price").tolist() == [1234.5]


def test_points_that_look_like_thousands_are_refused():
    text = pd.Series(["817", "1.250", "2.004", "96", "433", "12.900"])
    with pytest.raises(ValueError, match="must show if a point marks decimals or thousands"):
        parse_numbers(text, "sales")
    assert parse_numbers(pd.Series([*text, "0.5"]), "sales")[1] == 1.25
