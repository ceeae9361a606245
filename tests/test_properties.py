import functools

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import keras_gen as kg
from keras_gen.flows.scaling import Scaler, extremes
from keras_gen.series.inputs import as_panel
from keras_gen.series.linear import batches as linear
from keras_gen.series.linear.least_squares import Design
from keras_gen.tables.schema import learn_schema, table_codes
from keras_gen.tables.source import Source
from tests import zoo

pytestmark = pytest.mark.once
CELLS = {
    "number": (st.integers(-(10**4), 10**4).map(lambda n: n / 100), "float64"),
    "integer": (st.integers(0, 5000).map(lambda n: n + 2**60), "Int64"),
    "category": (st.text(max_size=2), "str"),
    "boolean": (st.booleans(), "boolean"),
    "date": (st.dates(pd.Timestamp("1990").date(), pd.Timestamp("2030").date()), "datetime64[us]"),
}


@given(st.data(), st.integers(5, 40))
def test_table_encoding_round_trips(data, n):
    columns = {}
    for kind, (cells, dtype) in CELLS.items():
        values = [data.draw(cells), *data.draw(st.lists(cells | st.none(), min_size=n, max_size=n))]
        columns[kind] = pd.Series(values, dtype=dtype)
    table = pd.DataFrame(columns)
    source, rng = Source.of(table), np.random.default_rng(0)
    encoding, schema = learn_schema(source, {kind: kind for kind in CELLS}, 1, ())
    points = encoding.points(table_codes(source, encoding, schema), rng)
    numbers, gaps = encoding.decode(np.nan_to_num(points), rng)
    back = {
        c.name: c.restore(np.where(gaps[c.name], np.nan, numbers[c.name])) for c in encoding.columns
    }
    pd.testing.assert_frame_equal(pd.DataFrame(back), table, check_exact=True)


@given(st.lists(st.integers(9, 300), min_size=1, max_size=4), st.integers(1, 8), st.integers(1, 5))
def test_covering_windows_use_each_target_once(lengths, order, batch_size):
    series = [1000.0 * index + np.arange(n) for index, n in enumerate(lengths)]
    panel, design = as_panel(series), Design(order, True, np.zeros(1), np.ones(1), 1)
    dataset = linear.bind(linear.covering_windows(panel, design, batch_size, 0), panel, design)
    inputs, targets = (
        np.concatenate(part) for part in zip(*map(dataset.__getitem__, range(len(dataset))))
    )
    used = ~np.isnan(targets[:, order:])
    assert sorted(targets[:, order:][used]) == [value for one in series for value in one[order:]]
    assert (targets[:, order:][used] == inputs[:, order - 1 : -1][used] + 1).all()


@functools.cache
def solver():
    return kg.CausalConvAR(2)


@given(st.floats(-8, 8), st.floats(-1e5, 1e5))
def test_forecasts_are_equivariant_to_shift_and_scale(log_scale, shift):
    moved = (zoo.SERIES + shift) * 10**log_scale
    plain, other = (
        solver().solve(x).forecast(x, 5, 6, seed=0, nonnegative=False).paths
        for x in (zoo.SERIES, moved)
    )
    np.testing.assert_allclose(other / 10**log_scale - shift, plain, atol=1e-3)


@given(st.integers(0, 1000), st.integers(1, 5), st.floats(1, 10))
def test_the_scaler_inverts_and_knows_its_jacobian(seed, size, tails):
    rng = np.random.default_rng(seed)
    x = rng.standard_t(tails, (200, size)) @ rng.normal(size=(size, size)) + 50
    scaler = Scaler.of(x).bounded(extremes(x) + [[-0.1], [0.1]]).refitted(x).whitened(x)
    np.testing.assert_allclose(scaler.decode(scaler.encode(x)), x, rtol=1e-6, atol=1e-6)
    jacobian = (
        scaler.encode(x[:1] + 1e-6 * np.eye(size)) - scaler.encode(x[:1] - 1e-6 * np.eye(size))
    ) / 2e-6
    assert scaler.log_jacobian(x[:1])[0] == pytest.approx(np.linalg.slogdet(jacobian)[1], abs=1e-3)
