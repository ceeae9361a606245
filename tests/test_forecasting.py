"""The interface that both forecasting models share."""

import decimal

import numpy as np
import pandas as pd
import pytest

import keras_gen as kg
from tests import zoo

pytestmark = pytest.mark.once


def solved_forecast(data, horizon=3, **keywords):
    return kg.CausalConvAR(1, season=7).solve(data, **keywords).forecast(data, horizon, 10, seed=0)


def long_frame(names=("unique_id", "ds", "y")):
    dates = pd.date_range("2021-01-01", periods=40)
    return pd.DataFrame(
        dict(zip(names, (np.repeat(["a", "b"], 40), np.tile(dates, 2), zoo.SERIES[:80])))
    )


def test_every_form_of_input_gives_the_same_paths():
    expected = solved_forecast([zoo.SERIES[:40], zoo.SERIES[40:80]]).paths
    assert expected.shape == (2, 10, 3)
    long = long_frame()
    for forecast in (
        solved_forecast(long),
        solved_forecast(long.sort_values(["ds", "unique_id"], ascending=[False, True])),
        solved_forecast(long.astype({"ds": "str"})),
        solved_forecast(long_frame(("shop", "day", "sales")), id="shop", time="day", value="sales"),
        solved_forecast(long.pivot(index="ds", columns="unique_id", values="y")),
    ):
        np.testing.assert_allclose(forecast.paths, expected)
        frame = forecast.to_frame()
        assert list(frame) == ["unique_id", "ds", "mean", "q0.1", "q0.5", "q0.9"]
        assert tuple(frame.iloc[4, :3]) == (
            "b",
            pd.Timestamp("2021-02-11"),
            pytest.approx(expected[1, :, 1].mean()),
        )
    assert solved_forecast(list(zoo.SERIES)).paths.shape == (10, 3)
    assert solved_forecast(zoo.SERIES.reshape(80, 2)).quantile([0.1, 0.9]).shape == (2, 3, 2)
    assert len(forecast.plot().axes) == 2


@pytest.mark.parametrize("zone", [None, "Europe/Berlin"])
@pytest.mark.parametrize(
    "frequency", ["15min", "h", "D", "B", "W-TUE", "4W", "MS", "ME", "BME", "BMS", "QS", "QE", "YS"]
)
def test_dates_continue_across_gaps_and_clock_changes(frequency, zone):
    dates = pd.date_range(
        "2021-03-26 08:00" if frequency == "h" else "2021-02-12",
        periods=70,
        freq=frequency,
        tz=zone,
    )
    series = pd.Series(zoo.SERIES[:40], dates[:40]).drop(dates[[7, 8, 20]])
    assert list(solved_forecast(series, 30).dates) == list(dates[40:])


def test_whole_numbers_continue_too():
    frame = pd.DataFrame({"year": 1900 + 5 * np.arange(20), "y": zoo.SERIES[:20]})
    assert list(solved_forecast(frame, time="year").dates) == [2000, 2005, 2010]


def test_future_covariates_must_line_up():
    frame = long_frame().assign(price=zoo.COVARIATE[:80, 0])
    past, future = (
        frame[frame["ds"] < "2021-02-07"],
        frame[frame["ds"] >= "2021-02-07"].drop(columns="y"),
    )
    model = kg.CausalConvAR(1).solve(past, covariates=["price"])
    as_array = model.forecast(past, 3, seed=0, future=future["price"].to_numpy().reshape(2, 3, 1))
    np.testing.assert_array_equal(
        model.forecast(past, 3, seed=0, future=future[::-1]).paths, as_array.paths
    )
    for wrong, message in (
        (None, "pass future="),
        (future[:-1], "Series 'b' needs future covariates for 2021-02-09"),
        (future.assign(ds=future["ds"] + pd.Timedelta(days=1)), "for 2021-02-07"),
        (future.drop(columns="price"), "lacks the covariates 'price'"),
    ):
        with pytest.raises(ValueError, match=message):
            model.forecast(past, 3, future=wrong)


def test_linear_forecasts_move_with_the_units_of_the_data():
    def paths(series, **options):
        model = zoo.MODELS["ar"].make()
        model.fit(series, **zoo.QUICK)
        return model.forecast(series, 8, seed=0, **options).paths

    expected = paths(zoo.SERIES, nonnegative=False)
    np.testing.assert_allclose(
        paths(zoo.SERIES * 1e8, nonnegative=False) / 1e8, expected, atol=0.01
    )
    np.testing.assert_allclose(paths(zoo.SERIES - 1e6) + 1e6, expected, atol=0.01)


def test_a_series_that_was_never_negative_stays_so():
    series = kg.datasets.sunspots()
    model = kg.CausalConvAR(2).solve(series)
    free = model.forecast(series, 20, seed=0, nonnegative=False).paths
    assert free.min() < 0
    np.testing.assert_array_equal(model.forecast(series, 20, seed=0).paths, np.maximum(free, 0))


def test_backtest_scores_match_their_definitions():
    model, series = kg.CausalConvAR(4, seed=0), zoo.SERIES
    result = kg.backtest(model, series, horizon=8, windows=2, season=4)
    assert not model.built
    assert list(result.summary.index) == ["CausalConvAR", "naive", "seasonal naive"]
    truth, levels = series[144:].reshape(2, 8), np.arange(1, 10)[:, None] / 10
    scales = np.array([[np.abs(series[4:end] - series[: end - 4]).mean()] for end in (144, 152)])
    quantiles = np.stack([forecast.quantile(levels[:, 0]) for forecast in result.forecasts])
    errors = truth[:, None] - quantiles
    expected = {
        "MASE": np.mean(np.abs(errors[:, 4]) / scales),
        "sMAPE": np.mean(200 * np.abs(errors[:, 4]) / (truth + quantiles[:, 4])),
        "wQL": 2 * np.maximum(levels * errors, (levels - 1) * errors).sum() / 9 / truth.sum(),
        "coverage": np.mean((errors[:, 0] >= 0) & (errors[:, 8] <= 0)),
        "bias": sum(forecast.mean.sum() for forecast in result.forecasts) / truth.sum() - 1,
    }
    assert result.summary.iloc[0].to_dict() == pytest.approx(expected)
    seasonal = np.array([np.tile(series[end - 4 : end], 2) for end in (144, 152)])
    np.testing.assert_allclose(
        result.by_horizon.loc["seasonal naive", "MASE"],
        np.mean(np.abs(truth - seasonal) / scales, 0),
    )
    assert result.summary.loc["naive", "MASE"] == pytest.approx(
        np.mean(np.abs(truth - series[[[143], [151]]]) / scales)
    )
    assert len(result.plot().axes) == 4


@pytest.mark.parametrize("name", ["ar", "wavenet"])
def test_backtest_never_sees_the_future(name):
    changed = np.append(zoo.SERIES[:144], -1e6 * zoo.SERIES[144:])
    first, second = (
        kg.backtest(zoo.MODELS[name].make(), x, 8, 2, fit=zoo.QUICK) for x in (zoo.SERIES, changed)
    )
    np.testing.assert_array_equal(first.forecasts[0].paths, second.forecasts[0].paths)


def test_backtest_does_not_learn_one_series_future_from_another():
    dates = [pd.date_range("2021", periods=30 + 10 * k) for k in range(6)]  # each has its own end
    frame = pd.concat(pd.DataFrame({"unique_id": k, "ds": d}) for k, d in enumerate(dates))
    frame["y"] = np.resize(zoo.SERIES, len(frame))
    changed = frame.assign(y=frame["y"].mask(frame["ds"] >= "2021-01-28", 99))
    first, second = (
        kg.backtest(kg.CausalConvAR(1, seed=0), data, 3, 1) for data in (frame, changed)
    )
    assert len(first.by_series) == 6
    np.testing.assert_array_equal(*(r.forecasts[0].paths[0, :, 0] for r in (first, second)))


@pytest.mark.parametrize("order", [4, "auto"])
def test_tiny_values_keep_their_spread(order):
    plain, tiny = (
        kg.CausalConvAR(order).solve(x).forecast(x, 4, seed=0).paths
        for x in (zoo.SERIES, 1e-170 * zoo.SERIES)
    )
    np.testing.assert_allclose(1e170 * tiny, plain, 1e-4)


def test_decimals_and_arrow_types_are_numbers():
    frame = long_frame().assign(y=zoo.SERIES[:80].round(2))
    decimals = frame.assign(y=frame["y"].astype(str).map(decimal.Decimal))
    for other in (decimals, frame.convert_dtypes(dtype_backend="pyarrow")):
        np.testing.assert_allclose(solved_forecast(other).paths, solved_forecast(frame).paths)
