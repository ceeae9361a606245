"""A generative model of time series, from dilated causal convolutions."""

from typing import Any

import keras
import numpy as np
from keras import ops

from keras_gen import checks
from keras_gen.autoregressive.alignment import aligned
from keras_gen.autoregressive.forecaster import Forecaster
from keras_gen.autoregressive.series.panel import Panel
from keras_gen.autoregressive.wavenet import planning, validation
from keras_gen.autoregressive.wavenet.architecture import Architecture, not_counts
from keras_gen.autoregressive.wavenet.blocks import Blocks
from keras_gen.autoregressive.wavenet.generation import Generator
from keras_gen.autoregressive.wavenet.heads import HEADS
from keras_gen.autoregressive.wavenet.outlook import Outlook
from keras_gen.autoregressive.wavenet.steering import LEAST_PATHS, Steering
from keras_gen.autoregressive.windows import WindowDataset
from keras_gen.backend.compiling import Tensor
from keras_gen.training.losses import WeightedLoss
from keras_gen.training.plan import Job, Plan


@keras.saving.register_keras_serializable("keras_gen")
class WaveNet(Forecaster):
    """One model for many series, trained by likelihood (van den Oord et al. 2016).

    Args:
        season: The number of steps in a cycle. If None it comes from the dates, or is 1.
        head: "gaussian", "student_t", "mixture", "negative_binomial", "quantized" or "flow".
            "auto" is "negative_binomial" for counts with many zeros, else "student_t".
        n_units, n_layers: The size of the network; chosen from the data if None.
        seed: Fixes the first weights and the batches.
    """

    Learned = Architecture

    def __init__(
        self,
        season: int | None = None,
        head: str = "auto",
        n_units: int | None = None,
        n_layers: int | None = None,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(seed, **kwargs)
        self.season = checks.optional_count("season", season, checks.MAX_ORDER)
        self.head = checks.option("head", head, ["auto", *HEADS])
        self.n_units = checks.optional_count("n_units", n_units)
        self.n_layers = checks.optional_count("n_layers", n_layers)

    @property
    def receptive_field(self) -> int:
        """How many of the latest values a forecast depends on."""
        self.require_trained()
        learned = self.learned
        return max(learned.receptive_field, learned.analogs.length if learned.steered else 0)

    def adopt(self, learned: Architecture) -> None:
        own = self.learned
        if self.built and (own.bounded, own.analogs) != (learned.bounded, learned.analogs):
            raise ValueError("These weights are of another network: load them into a new WaveNet.")
        super().adopt(learned)

    def make_layers(self) -> None:
        rng = np.random.default_rng(self.seed)
        self.blocks = Blocks(self.learned, rng)
        self.outlook = self.learned.analogs and Outlook(self.learned.analogs, rng)

    def call(self, inputs: dict[str, Tensor]) -> Tensor:
        """The loss of each value of each window after its first, `(batch, time, channels)`."""
        losses = self.blocks.head.loss(self.predictions(inputs), inputs["change"])
        if not self.outlook:
            return losses
        extra = self.outlook.training_loss(inputs["outlook"])
        return losses + (extra - ops.stop_gradient(extra))  # trained, but not reported

    def predictions(self, inputs: dict[str, Tensor]) -> Any:
        guesses, order = inputs["guesses"], self.learned.reach + 1
        state = self.blocks.state(guesses, inputs["side"], self.blocks.window_taps)
        (_, state), (_, guesses) = aligned(guesses, state, order), aligned(guesses, guesses, order)
        return self.blocks.predict(
            state, guesses, inputs["level"], inputs["unit"], inputs.get("noise")
        )

    def default_loss(self) -> keras.Loss:
        return WeightedLoss()

    def plan(self, job: Job) -> Plan:
        return planning.plan_wavenet(self, job)

    def held_out_batches(self, job: Job) -> WindowDataset:
        self.require_trained()
        panel = self.panel(job.data, **job.extras)
        return planning.windows(self, job.data, panel, job.batch_size, 0)

    def check_history(self, panel: Panel) -> None:
        panel.require_length(1, "WaveNet")
        head = self.learned.head if self.built else self.head
        for series in panel.series if head == "negative_binomial" else []:
            for start, chunk in checks.row_chunks(series.values):
                if (wrong := not_counts(chunk)).any():
                    label, place = panel.label(series).lower(), start + np.argwhere(wrong)[0, 0]
                    raise ValueError(
                        f"The negative binomial head takes counts, but {label} holds "
                        f"{chunk[wrong][0]} at position {place}."
                    )

    def generate(self, *arguments: Any) -> np.ndarray:
        """Like `simulate`, before steering and calibration."""
        return self.cached("generator", lambda: Generator(self))(*arguments)

    def shifts(self, history: Panel, paths: np.ndarray, horizon: int) -> np.ndarray:
        return self.cached("steering", lambda: Steering(self))(history, paths, horizon)

    def simulate(
        self, history: Panel, future: np.ndarray, n_paths: int, rng: np.random.Generator
    ) -> np.ndarray:
        paths = self.generate(history, future, n_paths, rng)
        if self.learned.head == "negative_binomial":
            return np.abs(np.round(paths, out=paths), out=paths)
        if self.learned.steered:
            near = future[:, : self.learned.analogs.horizon]
            few = n_paths < LEAST_PATHS
            enough = self.generate(history, near, LEAST_PATHS, rng) if few else paths
            paths += self.shifts(history, enough, future.shape[1])
        return validation.widen(paths, self.learned.widening)
