"""What the base classes do for a model that a user writes."""

from dataclasses import dataclass

import keras
import numpy as np
import pytest

import keras_gen as kg


@dataclass(frozen=True)
class State:
    schema: kg.Schema | None = None


class Rows(kg.SeededDataset):
    def __init__(self, x):
        super().__init__(32, n_batches=10, seed=0)
        self.x = x

    def draw(self, rng, step):
        return np.ones((32, 1)), rng.choice(self.x, 32)[:, None]


class Mean(kg.GenerativeModel):
    """One weight, which is to be the mean of the data."""

    state_type, penalty = State, 0.0

    def adapt(self, x):
        self.restart(State())

    def build(self, input_shape=None):
        self.mean = self.add_weight((), "zeros")

    def batches(self, x, batch_size=None):
        return Rows(x)

    def call(self, ones):
        self.add_loss(self.penalty * keras.ops.square(self.mean))
        return ones * self.mean

    def compute_loss(self, x=None, y=None, y_pred=None, sample_weight=None, training=True):
        return self.reduce_loss(keras.ops.square(y - y_pred), sample_weight)


class SeasonalNaive(kg.Forecaster):
    least_history = 12

    def simulate(self, history, future, n_paths, rng):
        last = np.stack([series.values[-12:] for series in history.series])
        repeated = last[:, None, np.arange(future.shape[1]) % 12]
        return repeated + rng.normal(size=(len(last), n_paths, future.shape[1], 1))


@pytest.mark.parametrize(("penalty", "best"), [(0.0, 1.0), (1.0, 0.5)])
def test_validation_data_picks_the_best_epoch(penalty, best):
    model = Mean()
    model.penalty = penalty
    history = model.fit(np.full(9, 10.0), validation_data=np.ones(9), verbose=0)
    assert float(model.mean.numpy()) == pytest.approx(best, abs=0.1)
    assert len(history.epoch) < 200


@pytest.mark.once
def test_weights_that_would_be_ignored_are_refused():
    with pytest.raises(ValueError, match="no sample_weight.*are: none"):
        Mean().fit(np.ones(9), sample_weight=np.ones(9))
    with pytest.raises(ValueError, match="takes no sample_weight"):
        SeasonalNaive().fit(np.arange(30.0), sample_weight=np.arange(30.0))


@pytest.mark.once
def test_a_forecaster_gets_no_history_shorter_than_it_asks_for():
    model, series = SeasonalNaive(), [np.arange(30.0), np.arange(5.0)]
    model.restart(State(kg.Schema()))
    model.set_weights([])
    with pytest.warns(UserWarning, match="too short"):
        assert len(model.forecast(series, 3).ids) == 1
    with pytest.raises(ValueError, match="gap"):
        model.forecast(np.where(np.arange(30) == 19, np.nan, 1.0), 3)
