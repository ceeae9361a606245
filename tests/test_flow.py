import tracemalloc

import numpy as np
import pytest
from scipy.spatial import KDTree

import keras_gen as kg
from tests import zoo

import keras  # isort: skip

once = pytest.mark.once


def distance_to_dinosaur(points):
    return np.median(KDTree(kg.datasets.datasaurus_points()).query(points)[0])


@once
def test_the_founding_recipe_draws_the_dinosaur():
    x = kg.datasets.datasaurus(10_000, seed=0)
    flow = kg.FlowMatching(n_units=64, n_layers=8, network="mlp", standardize=False, seed=0)
    schedule = keras.optimizers.schedules.CosineDecay(0.01, 20_000)
    flow.compile(
        optimizer=keras.optimizers.Adam(schedule, global_clipnorm=1),
        loss=keras.losses.MeanSquaredError(),
    )
    batches = kg.CouplingDataset(x, batch_size=512, n_batches=20_000, seed=0)
    history = flow.fit(batches, epochs=20, steps_per_epoch=1000, verbose=0)
    assert 3.1 < history.history["loss"][-1] < 3.3
    samples = flow.sample(5000, steps=100, solver="midpoint", seed=0)
    assert distance_to_dinosaur(samples) < 1.5 * distance_to_dinosaur(x)  # a blob gives 4
    assert KDTree(samples).query(kg.datasets.datasaurus_points())[0].max() < 0.2


@once
def test_defaults_are_sharp_and_distil_to_two_calls():
    x = kg.datasets.datasaurus(10_000, seed=1)
    flow = kg.FlowMatching(seed=0)
    flow.fit(x, verbose=0)
    assert distance_to_dinosaur(flow.sample(5000, seed=0)) < 1.08 * distance_to_dinosaur(x)
    student = flow.distill(steps=2, seed=0, epochs=6, verbose=0)
    assert student.trajectories(3).shape == (3, 3, 2)
    assert distance_to_dinosaur(student.sample(5000, seed=0)) < 1.25 * distance_to_dinosaur(x)
    with pytest.raises(ValueError, match="distilled flow has no density"):
        student.log_prob(x)


def test_a_distilled_flow_survives_saving(tmp_path):
    student = zoo.trained("transport").distill(1, condition=zoo.POINTS[:, :1], **zoo.QUICK)
    student.save(tmp_path / "student.keras")
    samples = [
        flow.sample(4, seed=0, condition=[0.0])
        for flow in (student, kg.load(tmp_path / "student.keras"))
    ]
    np.testing.assert_array_equal(*samples)


@once
def test_a_small_set_is_not_memorised():
    x, fresh = np.split(np.random.default_rng(0).normal(size=(2100, 3)) ** 3, [100])
    flow = kg.FlowMatching(seed=0)
    flow.fit(x, verbose=0)
    samples, fresh = (
        np.median(KDTree(x).query(rows)[0]) for rows in (flow.sample(2000, seed=0), fresh)
    )
    assert samples > 0.85 * fresh


def test_sample_trajectories_run_step_and_invert_agree():
    flow = zoo.trained("flow")
    paths, times = flow.trajectories(50, steps=20, seed=0), flow.time_grid(20)
    assert paths.shape == (50, 21, 2)
    np.testing.assert_allclose(paths[:, -1], flow.sample(50, steps=20, seed=0))
    np.testing.assert_allclose(flow.run(paths[:, 0], 20), paths, atol=1e-4)
    np.testing.assert_allclose(
        flow.step(paths[:, 3], times[3], times[4] - times[3]), paths[:, 4], atol=1e-4
    )
    np.testing.assert_allclose(flow.invert(paths[:, -1], 20), paths[:, 0], atol=0.02)
    moved = flow.step(paths[:, 0], 0.1, 0.002, "euler") - paths[:, 0]
    np.testing.assert_allclose(flow.velocity(paths[:, 0], 0.1), moved / 0.002, atol=0.01)


class CountingNetwork(keras.Model):
    calls = 0

    def __init__(self):
        super().__init__()
        self.dense = keras.layers.Dense(2)

    def call(self, inputs):
        CountingNetwork.calls += 1
        return self.dense(inputs["x"])


@once
def test_the_step_count_is_obeyed():
    flow = kg.FlowMatching(network=CountingNetwork())
    flow.compile(run_eagerly=True)
    flow.fit(zoo.POINTS, epochs=1, steps_per_epoch=1, verbose=0)
    for solver, steps, calls in (("euler", 7, 7), ("midpoint", 5, 10), ("rk4", 3, 12)):
        CountingNetwork.calls = 0
        flow.sample(10, steps, solver)
        assert CountingNetwork.calls == calls


@once
def test_sampling_needs_the_result_plus_a_constant():
    flow, extra = zoo.trained("mlp"), []
    for n in (500_000, 2_000_000):
        tracemalloc.start()
        result = flow.sample(n, steps=1, solver="euler")
        extra.append(tracemalloc.get_traced_memory()[1] - result.nbytes)
        tracemalloc.stop()
    assert extra[1] < extra[0] + 2e6


@once
def test_columns_of_any_scale_offset_and_tail_are_recovered():
    rng = np.random.default_rng(0)
    two_modes = rng.choice([-1, 1], 4000) + rng.normal(0, 0.2, 4000)
    x = np.column_stack(
        [
            1e-3 * two_modes + 1e6,
            1e6 * rng.normal(size=4000),
            rng.standard_cauchy(4000),
            np.full(4000, 7.0),
        ]
    )
    flow = kg.FlowMatching(seed=0)
    flow.fit(x, verbose=0)
    samples = flow.sample(4000, seed=0)
    for column in range(3):
        shares = (
            x[:, column, None] < np.quantile(samples[:, column], [0.02, 0.3, 0.7, 0.98])
        ).mean(axis=0)
        np.testing.assert_allclose(shares, [0.02, 0.3, 0.7, 0.98], atol=0.04)
    assert (samples[:, 3] == 7).all()
    with pytest.raises(ValueError, match="column 3 is constant"):
        flow.log_prob(x)


@once
@pytest.mark.parametrize("suffix", [".npy", ".parquet"])
def test_a_file_trains_like_its_array(suffix, tmp_path):
    import pandas as pd

    np.save(tmp_path / "x.npy", zoo.POINTS)
    pd.DataFrame(zoo.POINTS, columns=["a", "b"]).to_parquet(tmp_path / "x.parquet")
    flow = kg.FlowMatching(seed=0)
    flow.fit(tmp_path / f"x{suffix}", **zoo.QUICK)
    np.testing.assert_array_equal(flow.sample(5, seed=0), zoo.trained("flow").sample(5, seed=0))
    assert flow.columns == (["a", "b"] if suffix == ".parquet" else None)


@once
@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda: kg.FlowMatching().fit(np.zeros((0, 2))), "empty"),
        (lambda: kg.FlowMatching().fit([[1, 2], [3, np.nan]]), "NaN in row 1"),
        (lambda: kg.FlowMatching().fit([[np.inf, 2], [3, 1]]), "infinite value in row 0"),
        (lambda: kg.FlowMatching().fit([[1, 2], [3]]), "rectangular"),
        (lambda: kg.FlowMatching(path="curvy"), "'linear', 'cosine'"),
        (lambda: kg.FlowMatching(coupling="best"), "'independent', 'ot'"),
        (lambda: kg.FlowMatching(network="big"), "'residual', 'mlp', 'conv'"),
        (lambda: kg.FlowMatching(coupling="paired").fit(zoo.POINTS), "needs x_0="),
        (
            lambda: kg.FlowMatching(network=CountingNetwork()).fit(np.eye(3)),
            "must return the shape",
        ),
        (lambda: zoo.trained("flow").sample(5, solver="leapfrog"), "'euler', 'midpoint'"),
        (lambda: zoo.trained("flow").sample(0), "at least 1"),
        (lambda: zoo.trained("flow").sample(10**10), "limit"),
        (lambda: zoo.trained("flow").trajectories(10**8, 100), "limit"),
        (lambda: zoo.trained("flow").log_prob(np.zeros((4, 3))), r"shape \(n, 2\)"),
        (lambda: zoo.trained("flow").sample(5, condition=[1]), "without a condition"),
        (lambda: zoo.trained("flow").sample(5, guidance=2), "needs a conditional flow"),
        (lambda: zoo.trained("transport").sample(5), r"condition= of shape \(1,\)"),
        (lambda: zoo.trained("transport").sample(5, condition=[[1, 2]]), r"\(m, 1\)"),
        (lambda: zoo.trained("conv").sample(5, label="c"), "'a', 'b'"),
        (lambda: zoo.trained("paired").sample(5), "x_0="),
        (lambda: zoo.trained("paired").log_prob(zoo.POINTS), "no density"),
    ],
)
def test_mistakes_are_named(action, message):
    with pytest.raises(ValueError, match=message):
        action()


@once
def test_pictures_show_what_they_are_given(tmp_path):
    flow = zoo.trained("flow")
    paths = flow.trajectories(20, 3, seed=0)
    shown = kg.plots.samples(paths[:, -1], zoo.POINTS).axes[1].collections[0]
    np.testing.assert_array_equal(shown.get_offsets(), paths[:, -1])
    assert len(kg.plots.trajectories(paths).axes[0].collections[0].get_segments()) == 20
    arrows = kg.plots.velocity_field(flow, (0.1, 0.9)).axes[1].collections[0]
    np.testing.assert_allclose(arrows.U, flow.velocity(arrows.get_offsets(), 0.9)[:, 0], atol=1e-3)
    mesh = kg.plots.density(flow, resolution=12).axes[0].collections[0]
    corners = mesh.get_coordinates()
    centres = np.reshape((corners[1:, 1:] + corners[:-1, :-1]) / 2, (-1, 2))
    np.testing.assert_allclose(mesh.get_array().ravel(), np.exp(flow.log_prob(centres)), 1e-3)
    assert kg.plots.samples(zoo.IMAGES).axes[0].images[0].get_array().shape == (20, 50)
    kg.plots.animation(paths).save(tmp_path / "flow.gif", writer="pillow")
    assert (tmp_path / "flow.gif").read_bytes().startswith(b"GIF")
