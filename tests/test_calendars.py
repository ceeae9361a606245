"""Dates: how they are written, which are steps, and which follow."""

import holidays
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from statsmodels.tsa.ar_model import AutoReg

import keras_gen as kg
from keras_gen.series.inputs import as_panel

pytestmark = pytest.mark.once
NOISE = np.random.default_rng(0).normal(size=3000)
MONTHS = pd.date_range("1990", periods=40, freq="MS")
NYSE = pd.offsets.CustomBusinessDay(holidays=list(holidays.NYSE(years=range(2010, 2024))))


def following(data, horizon, **keywords):
    return list(as_panel(data, **keywords).dates_ahead(horizon)[0])


def hours(days, first, last, step="h"):
    dates = pd.date_range("2021-03-01", "2021-05-20", freq=step, tz="America/New_York")
    return dates[dates.day_of_week.isin(days) & (first <= dates.hour) & (dates.hour < last)]


@pytest.mark.parametrize(
    ("dates", "season"),
    [
        (hours(range(5), 10, 16), 6),
        (hours(range(5), 9, 16, "30min")[1:], 14),
        (hours(range(5), 9, 18).union(hours([5], 9, 13)), 9),
        (hours(range(7), 8, 9).union(hours(range(7), 17, 18)), 2),
        (pd.bdate_range("2021", periods=90, freq="C", weekmask="1111110"), 6),
        (pd.bdate_range("2021", periods=90, freq="C", weekmask="1111001"), 5),
        (pd.bdate_range("2021", periods=90, freq="C", weekmask="1010100"), 3),
        (pd.date_range("2021", periods=60, freq="SMS"), 24),
        (pd.date_range("2021", periods=60, freq="SME"), 24),
        (pd.date_range("2021-01-01 23:00", periods=340, tz="UTC").tz_convert("Europe/London"), 7),
        (pd.date_range("2015", periods=60, freq="MS") + pd.Timedelta(days=14), 12),
    ],
)
def test_steps_are_seen_in_the_data_and_go_on(dates, season):
    cut = 2 * len(dates) // 3
    series = pd.Series(100 + NOISE[:cut], dates[:cut]).drop(dates[7])
    assert following(series, len(dates) - cut) == list(dates[cut:])
    assert as_panel(series).season == season


def test_a_day_that_is_no_longer_open_is_not_forecast():
    dates = pd.date_range("2021", "2021-12-31")
    dates = dates[(dates.day_of_week < 6) | (dates < "2021-07")]
    series = pd.Series(3 + NOISE[: len(dates)], dates)
    assert [date.day for date in following(series, 3)] == [1, 3, 4]
    assert kg.CausalConvAR(2).solve(series).statistics().n_observations == len(dates) - 2


@pytest.mark.parametrize("rule", ["BME", "W-FRI"])
def test_a_date_that_a_holiday_moved_is_on_its_step(rule):
    usual = pd.date_range("2018", "2022", freq=rule)
    moved = pd.DatetimeIndex([NYSE.rollback(date) for date in usual])
    assert (moved != usual)[:-3].any()
    assert following(pd.Series(NOISE[: len(moved)], moved)[:-3], 3) == list(usual[-3:])


@pytest.mark.parametrize(
    "index",
    [
        MONTHS.astype(str),
        MONTHS.date,
        MONTHS.to_period("M"),
        pd.Index(MONTHS, dtype=pd.ArrowDtype(pa.timestamp("us"))),
        pd.Index(MONTHS.date, dtype=pd.ArrowDtype(pa.date32())),
        np.arange(1950, 1990),
    ],
)
def test_an_index_of_times_is_sorted(index):
    newest_first = pd.Series(NOISE[:40], index)[::-1]
    for data in (newest_first, newest_first.to_frame()):
        np.testing.assert_array_equal(as_panel(data).series[0].values[:, 0], NOISE[:40])


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ({"year": MONTHS.year, "month": MONTHS.month}, "1993-05-01"),
        ({"Month": MONTHS.month_name(), "Year": MONTHS.year}, "1993-05-01"),
        ({"year": 1990 + np.arange(40) // 4, "quarter": ["Q1", "Q2", "Q3", "Q4"] * 10}, "2000"),
        ({"year": 1991, "week": np.arange(1, 41)}, "1991-10-07"),
        ({"Week": [f"1991 W{week:02}" for week in range(1, 41)]}, "1991-10-07"),
        ({"time": (1990 + np.arange(40) / 12).round(3), "rownames": range(1, 41)}, "1993-05-01"),
        ({"when": MONTHS.date}, "1993-05-01"),
    ],
)
def test_times_in_columns_are_never_forecast_as_series(columns, expected, tmp_path):
    frame = pd.DataFrame({**columns, "sold": NOISE[:40]})
    frame.to_parquet(tmp_path / "a.parquet")
    for data in (frame, tmp_path / "a.parquet"):
        assert not as_panel(data).many and following(data, 1) == [pd.Timestamp(expected)]


def test_dates_pass_the_end_of_nanoseconds():
    for rule in ("YS", "100h"):
        dates = pd.date_range(end="2262-01-01", periods=20, freq=rule, unit="ns")
        assert following(pd.Series(NOISE[:20], dates), 200)[-1].year > 2263


@pytest.mark.parametrize("calendar", [None, "NYSE"])
def test_least_squares_skips_the_days_on_which_an_exchange_was_closed(calendar):
    dates = pd.date_range("2014", "2021-01-20", freq=NYSE)
    series = pd.Series(NOISE[: len(dates)], dates)[:"2020-12-22"]
    model = kg.CausalConvAR(60).solve(series, calendar=calendar)
    expected = AutoReg(series.to_numpy(), 60).fit()
    np.testing.assert_allclose(model.coefficients, expected.params[1:], atol=1e-9)
    wanted = dates[len(series) :] if calendar else pd.bdate_range("2020-12-23", periods=9)
    assert list(model.forecast(series, len(wanted)).dates) == list(wanted)


@pytest.mark.parametrize("name", ["WaveNet", "CausalConvAR"])
def test_a_holiday_is_a_closure_or_an_effect_as_the_data_shows(name):
    dates, names = pd.date_range("2019", "2022-01-10"), holidays.US(years=range(2019, 2023))
    truth = 100 + 30 * (dates.day_of_week == 5) - 40 * np.array([day in names for day in dates])
    truth = pd.Series(truth, dates)[~((dates.month == 12) & (dates.day == 25))]
    past = (truth + 2 * NOISE[: len(truth)])[:"2021-11-20"]
    model = getattr(kg, name)()
    result = kg.forecast(
        past, len(truth) - len(past), 100, 0, calendar="US", model=model, verbose=0
    )
    assert list(result.dates) == list(truth.index[len(past) :])
    np.testing.assert_allclose(result.median, truth[len(past) :], atol=8)
    frame = kg.backtest(None, truth[:"2022-01-02"], 7, 2, calendar="US").frame
    assert list(frame["ds"]) == list(truth[:"2022-01-02"].index[-14:])
    with pytest.raises(ValueError, match="Unknown calendar 'Mars'"):
        as_panel(past, calendar="Mars")


def test_gaps_at_random_close_nothing():
    for seed, days in enumerate([4, 22] * 10):
        dates = pd.date_range("2021", periods=24 * days, freq="h")
        kept = dates[np.random.default_rng(seed).random(len(dates)) < 0.85]
        spacing = as_panel(pd.Series(100 + NOISE[: len(kept)], kept)).spacing
        assert not (spacing.open or spacing.shut)
