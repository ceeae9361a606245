"""The two classic models, trained in front of the user."""

from argparse import Namespace
from pathlib import Path

import keras

import keras_gen as kg
from keras_gen.cli.files import save_picture
from keras_gen.cli.progress import with_progress
from keras_gen.io.writing import check_output

_TRUE_COEFFICIENTS = (-0.4, 0.5)


def demo(args: Namespace) -> None:
    folder, seed = Path(args.out), args.seed or 0
    folder.mkdir(parents=True, exist_ok=True)
    check_output(folder / "samples.png")

    x, flow = kg.datasets.datasaurus(10_000, seed=seed), kg.FlowMatching(seed=seed)
    flow.fit(x, **with_progress("Flow matching "))
    pictures = {
        "samples": kg.plots.samples(flow.sample(10_000, seed=seed), x),
        "trajectories": kg.plots.trajectories(flow.trajectories(5000, steps=30, seed=seed)),
        "density": kg.plots.density(flow),
    }

    series = kg.datasets.ar_series(100, _TRUE_COEFFICIENTS, seed=seed)
    model = kg.CausalConvAR(order=2, intercept=False, standardize=False, seed=seed)
    model.compile(optimizer=keras.optimizers.SGD(1e-3), loss=kg.ShiftedMSE(order=2))
    windows = kg.WindowDataset(series, length=5, stride=5, batch_size=5, seed=seed)
    model.fit(windows, epochs=40, steps_per_epoch=100, **with_progress("Autoregression"))
    print("       recovered       true")
    for lag, (found, true) in enumerate(zip(model.coefficients, _TRUE_COEFFICIENTS), start=1):
        print(f"lag {lag} {found:10.6f} {true:10.6f}")

    sunspots = kg.datasets.sunspots()
    pictures["forecast"] = (
        kg.CausalConvAR().solve(sunspots).forecast(sunspots, 25, 2000, seed).plot()
    )
    for name, figure in pictures.items():
        save_picture(figure, folder / f"{name}.png")
    print(f"Pictures are in {folder}: {', '.join(f'{name}.png' for name in pictures)}")
