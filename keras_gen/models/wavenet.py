"""A generative model of time series, from dilated causal convolutions."""

import dataclasses
import functools
import math
from collections import Counter
from importlib import resources
from typing import Any

import numpy as np
from keras import ops

from keras_gen import checks
from keras_gen.backend.compiling import Tensor, compiled
from keras_gen.configurable import register, resolve
from keras_gen.layers.heads import HEADS, Head, StudentTHead
from keras_gen.models.forecaster import Forecaster, panel_of
from keras_gen.seeds import generator
from keras_gen.series.panel import Panel
from keras_gen.series.seasons import find_season
from keras_gen.series.units import centre_and_scale, stride_for
from keras_gen.series.wavenet import batches
from keras_gen.series.wavenet.context import context_length, periods_of
from keras_gen.series.wavenet.generation import LEAST_PATHS, Generator
from keras_gen.series.wavenet.inputs import Histories, Setting
from keras_gen.series.wavenet.leads import Leads
from keras_gen.series.wavenet.losses import intermittence_loss, quantile_loss
from keras_gen.series.wavenet.network import Network
from keras_gen.series.wavenet.validation import held_out_stretches
from keras_gen.series.windows import WindowDataset
from keras_gen.training.plan import Job, Plan, Selection

N_UNITS, N_LAYERS = 32, 4  # of the shipped convolutions, which run once for each value of a path
SHIPPED = resources.files("keras_gen.series.wavenet") / "simulated.npz"
NEXT_VALUE_WEIGHT = 0.3  # of the head's loss beside that of the quantiles, which users see more of
# Training from the shipped weights
BATCH_SIZE, N_EPOCHS = 64, 5
STEPS_PER_ROOT_VALUE, LEAST_STEPS, MOST_STEPS = 1.0, 100, 250  # little is gained later
LEARNING_RATE, FULL_RATE_VALUES = 0.0005, 2000  # less on fewer values, which it would memorise
MARGIN = 0.15  # by which a fit has to beat them, in standard errors of one forecast's score
# Training parts that start afresh
FRESH_STEPS, FRESH_LEARNING_RATE = 6, 0.003  # times as many; as in pretraining
LEAST_VALUES = 12  # in the longest series, and two seasons
# Picking the epoch
TOLERANCE, PATIENCE, VALIDATION_BATCHES = 0.003, 2, 12
_DESCRIBED_AT_ONCE = 256  # series


@register
class WaveNet(Forecaster[Setting]):
    """One network for all series (after van den Oord et al. 2016). It forecasts without `fit`.

    It comes trained on simulated series. It gives the quantiles of every step ahead, and dilated
    causal convolutions draw paths through them. `fit` goes on from the shipped weights.

    Args:
        season: The number of steps in a cycle. If None it comes from the dates or the values.
        head: The distribution of the next value along a path: "student_t" (or "auto"), "gaussian",
            "mixture", "negative_binomial", "quantized", "flow", or a `Head`, which is copied.
        n_units: The width of the convolutions; 32 if None.
        n_layers: Their number; 4 if None.
        seed: Fixes the batches, and the weights that start afresh.
        weights: "simulated" starts from the shipped weights, and None from random ones. Another
            head or size starts afresh in those parts alone, and needs a `fit`.

    Example:
        >>> net, co2 = kg.WaveNet(), kg.datasets.co2()
        >>> net.forecast(co2, horizon=52, seed=0).paths.shape
        (100, 52)
        >>> net.needs_fit, kg.WaveNet(head="mixture").needs_fit
        (False, True)
        >>> net.receptive_field
        2048
    """

    state_type = Setting
    uses_weights = True
    _xla_pays = False  # a fit is a few hundred steps, which take less time than compiling one

    def __init__(
        self,
        season: int | None = None,
        head: str | Head = "auto",
        n_units: int | None = None,
        n_layers: int | None = None,
        seed: int | None = None,
        weights: str | None = "simulated",
        **kwargs: Any,
    ) -> None:
        super().__init__(seed, **kwargs)
        self.season = checks.optional_count("season", season, checks.MAX_ORDER)
        self.n_units = checks.optional_count("n_units", n_units)
        self.n_layers = checks.optional_count("n_layers", n_layers)
        if weights is not None and weights != "simulated":
            raise ValueError(f"weights must be 'simulated' or None; got {weights!r}.")
        self.first_weights = weights
        named = {"auto": StudentTHead, **HEADS}
        own = resolve("head", head, named, Head)
        self.head = head if isinstance(head, str) else ""
        config = {} if self.head else own.get_config()  # Keras would import TensorFlow to make it
        self._new_head = functools.partial(_copy, type(own), config)
        self._anchored, self._takes_counts = type(own) is StudentTHead, own.discrete

    def arguments(self, **renamed: Any) -> dict[str, Any]:
        return super().arguments(head=self.head or self._new_head(), weights=self.first_weights)

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> Any:
        if config["format"] in (1, 2):
            from keras_gen.models.format_2_wavenet import Format2WaveNet

            return Format2WaveNet.from_config(config, custom_objects)
        return super().from_config(config, custom_objects)

    @property
    def _size(self) -> tuple[int, int]:
        return self.n_units or N_UNITS, self.n_layers or N_LAYERS

    @property
    def needs_fit(self) -> bool:
        """Whether a part of this model starts afresh."""
        return not (self.first_weights and self._anchored and self._size == (N_UNITS, N_LAYERS))

    def require_trained(self) -> None:
        if self.needs_fit and not self.trained:
            raise checks.NotTrainedError(
                "This WaveNet is not trained yet: with weights=None, or another head or size than "
                "the default, it needs a fit. Call fit first, or load a saved model."
            )

    # What is learned from the data

    def adapt(self, x: Any, **keywords: Any) -> None:
        """Start afresh, with the season and the scale of the covariates of this data."""
        panel = panel_of(x, **keywords)
        stride = stride_for(int(panel.lengths.sum()))
        covariates = np.vstack([series.covariates[::stride] for series in panel.series])
        units = zip(centre_and_scale(covariates), centre_and_scale(panel.static))
        centre, scale = map(np.concatenate, units)
        self.restart(dataclasses.replace(self._setting(panel), centre=centre, scale=scale))

    def _setting(self, panel: Panel) -> Setting:
        season, spacing = self.season_of(panel), panel.spacing
        by_dates = spacing and spacing.season == season
        return Setting(
            panel.schema, season, long_season=spacing.long_season if spacing and by_dates else None
        )

    def season_of(self, x: Any, **keywords: Any) -> int:
        """The season with which this data is forecast. Where it would be 1, one is looked for.

        Args:
            x: One series or many, in any form that `kg.forecast` takes.
            **keywords: They describe the series, as in `kg.forecast`.

        Returns:
            The number of steps in a cycle, or 1 if there is none.

        Example:
            >>> net.season_of(co2), net.season_of(np.tile([3, 5, 9, 4], 10))
            (52, 4)
        """
        if self.has_state:
            return self.state.season
        panel = panel_of(x, **keywords)
        if panel.shared:
            return panel.shared.season
        season = self.season or panel.season
        return season if season > 1 else find_season(panel.targets())

    def describe(self, x: Any, **keywords: Any) -> str:
        """How this data is read: its season, and which series are in logs or are counts.

        Args:
            x: One series or many, in any form that `kg.forecast` takes.
            **keywords: They describe the series, as in `kg.forecast`.

        Returns:
            A line of text.

        Example:
            >>> net.describe(np.tile([0, 2, 1, 0, 0, 3, 5], 10))
            'season 7, as counts'
        """
        panel = self.study(self.panel(x, **keywords))
        season, kinds = self.season_of(panel), Counter[str]()
        for start in range(0, len(panel.series), _DESCRIBED_AT_ONCE):
            some = panel.with_series(panel.series[start : start + _DESCRIBED_AT_ONCE])
            kinds.update(self._histories(some, latest_only=True).kinds())
        parts = [
            f"{count:,} series {kind}" if len(kinds) > 1 else kind
            for kind, count in sorted(kinds.items())
        ]
        return ", ".join([f"season {season}" if season > 1 else "no season", *parts])

    @property
    def receptive_field(self) -> int:
        """How many of the latest values a forecast depends on."""
        return context_length(
            self.state.periods if self.has_state else periods_of(self.season or 1)
        )

    # The network

    def build(self, input_shape: Any = None) -> None:
        schema = self.state.schema
        head = self._new_head(
            channels=schema.n_channels - schema.n_past, project=False, seed=self.seed
        )
        rng = generator(self.seed)
        self.network = Network(*self._size, head, self.state.n_known, rng, dtype=self.dtype_policy)
        if self.first_weights:
            self.network.start_from(shipped().network)

    def call(self, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
        """For one of `batches`: the `"quantiles"` of its targets, and the head's `"parameters"`."""
        return self.network(inputs)

    def compute_loss(
        self,
        x: Any = None,
        y: Tensor = None,
        y_pred: Any = None,
        sample_weight: Tensor = None,
        training: bool = True,
    ) -> Tensor:
        """The quantile loss of each value, plus the head's loss of those that follow the origin."""
        return self.reduce_loss(self._loss_of_each(x, y, y_pred), sample_weight)

    def _loss_of_each(self, x: Any, y: Tensor, y_pred: Any) -> Tensor:
        span, n_steps = x["values"].shape[1], y.shape[1]
        along = self.network.head.loss(x["values"], y_pred["parameters"], x["noise"])
        along = ops.pad(along, [(0, 0), (0, n_steps - span), (0, 0)])
        ahead = quantile_loss(y, y_pred["quantiles"]) + intermittence_loss(
            x, y_pred["intermittence"]
        )
        return ahead + NEXT_VALUE_WEIGHT * n_steps / span * along

    def compute_metrics(self, x: Any, y: Tensor, y_pred: Any, sample_weight: Tensor = None) -> Any:
        """Compiled metrics compare each target with its median."""
        by_time = None if sample_weight is None else ops.mean(sample_weight, axis=-1)
        quantiles = y_pred["quantiles"]
        return super().compute_metrics(x, y, quantiles[..., quantiles.shape[-1] // 2], by_time)

    # Training

    def batches(self, x: Any, batch_size: int | None = None, **keywords: Any) -> WindowDataset:
        return self._windows(self.prepare(x, **keywords), batch_size, self.seed)

    def validation_batches(
        self, data: Any, batch_size: int | None = None, stretches: Any = None
    ) -> WindowDataset:
        windows = self._windows(data, batch_size, 0, stretches)
        return (
            windows
            if windows.given
            else windows.replace(n_batches=min(len(windows), VALIDATION_BATCHES))
        )

    def _windows(
        self, data: Any, batch_size: int | None, seed: int, within: Any = None, outside: Any = None
    ) -> WindowDataset:
        """`within` and `outside` are where targets begin and end, or where they pause."""
        self.ensure_built()
        panel, network = self.panel(data), self.network
        self.check_history(panel)
        firsts, ends = within or (0 * panel.lengths, panel.lengths)
        paused, resumed = outside or (ends, ends)
        if not isinstance(data, WindowDataset):
            size = batch_size or max(BATCH_SIZE // panel.schema.n_channels, 8)
            data = batches.windows_between(panel, firsts, ends, size, seed)

        def counts(which: np.ndarray, places: np.ndarray) -> np.ndarray:
            return (places < paused[which]) | (resumed[which] <= places) & (places < ends[which])

        histories = self._histories(panel)
        return batches.bind(data, histories, network.reach, network.head.draw_noise, counts)

    def plan(self, job: Job) -> Plan:
        data, given, cuts = self.split(job)
        panel, fresh = self.panel(data), self.needs_fit
        least = max(LEAST_VALUES, 2 * (self.season or 0)) if fresh else 2
        panel.require_length(least, f"a fit of this WaveNet with season {self.season or 1}")

        held, validation, stretches = None, None, None
        if given is not None:
            lengths = self.panel(given).lengths
            held = validation = self.validation_batches(given, None, (cuts + 0 * lengths, lengths))
        elif isinstance(data, Panel):
            stretches = held_out_stretches(panel.lengths, self.state.season)
            if (stretches[0] < stretches[1]).any():
                held = self.validation_batches(panel, None, stretches)
        windows = self._windows(data, job.batch_size, self.seed, outside=stretches)

        n_values = int(panel.lengths.sum())
        steps = int(np.clip(STEPS_PER_ROOT_VALUE * math.sqrt(n_values), LEAST_STEPS, MOST_STEPS))
        rate = LEARNING_RATE * min(math.sqrt(n_values / FULL_RATE_VALUES), 1)
        if fresh:
            steps, rate = FRESH_STEPS * steps, FRESH_LEARNING_RATE
        if isinstance(data, Panel):
            windows = windows.replace(n_batches=10 * math.ceil(steps / N_EPOCHS / 10))
        selection = None
        if held is not None:
            n_separate = max(held.counts.sum() / batches.SPAN, 1)
            margin = None if fresh else MARGIN / math.sqrt(n_separate)
            selection = Selection(
                self.loss_on(held, self._loss_of_each), TOLERANCE, PATIENCE, margin
            )
        return Plan(windows, steps, rate, validation=validation, selection=selection)

    # Sampling

    def check_history(self, panel: Panel) -> None:
        if panel.schema.n_static and not self.has_state:
            raise checks.NotTrainedError(
                "The effect of static covariates has to be learned: call fit."
            )
        for series in panel.targets().series if self._takes_counts else []:
            for start, chunk in checks.row_chunks(series.values):
                if (wrong := (chunk < 0) | (chunk % 1 > 0)).any():
                    label, place = panel.label(series).lower(), start + np.argwhere(wrong)[0, 0]
                    raise ValueError(
                        f"This model's head takes counts, but {label} holds {chunk[wrong][0]} at "
                        f"position {place}."
                    )

    def simulate(
        self, history: Panel, future: np.ndarray, n_paths: int, rng: np.random.Generator
    ) -> np.ndarray:
        if history.n_past:
            return self._with_leads(history, future, n_paths, rng)
        histories = self._histories(history, latest_only=True)
        return self._generator().paths(histories, future, n_paths, self._anchored, rng)

    def _with_leads(
        self, history: Panel, future: np.ndarray, n_paths: int, rng: np.random.Generator
    ) -> np.ndarray:
        """The shipped network forecasts the past covariates, in step with their series."""
        leads, common = Leads(history, self.season_of(history)), int(rng.integers(2**63))
        leaders = Histories(self._setting(leads.leaders), leads.leaders, as_counts=False)
        ahead = np.repeat(future, history.n_past, axis=0)
        effects = leads.effects(shipped().paths(leaders, ahead, n_paths, True, rng, common))
        rest = self._histories(leads.rest)
        return effects + self._generator().paths(rest, future, n_paths, self._anchored, rng, common)

    def marginals(self, history: Panel, future: np.ndarray, n_paths: int) -> np.ndarray:
        return self._generator().marginals(self._histories(history, True), future, n_paths)

    def is_stratified(self, panel: Panel, n_paths: int) -> bool:
        return self._anchored and n_paths >= LEAST_PATHS and not panel.n_past

    def next_values(self, panel: Panel) -> list[np.ndarray]:
        self.check_history(panel)
        means = self._generator().means(self._histories(panel), self._anchored)
        return np.split(means, np.cumsum(panel.lengths)[:-1])

    def _generator(self) -> Generator:
        if not self.has_state:
            return shipped()
        self.ensure_built()
        return self.cached("paths", lambda: Generator(self.network, lambda f: compiled(f, self)))

    def _histories(self, panel: Panel, latest_only: bool = False) -> Histories:
        setting, panel = self.state if self.has_state else self._setting(panel), panel.targets()
        if latest_only:  # the rest may be larger than memory
            length = context_length(setting.periods)
            panel = panel.with_series([series.tail(length, None) for series in panel.series])
        return Histories(setting, panel, self._takes_counts)


@functools.cache
def shipped() -> Generator:
    """The pretrained network. All models that were not fitted share it, so it compiles once."""
    network = Network(
        N_UNITS, N_LAYERS, StudentTHead(project=False), 0, generator(0), dtype="float32"
    )
    with SHIPPED.open("rb") as file:
        network.set_weights(list(np.load(file).values()))
    return Generator(network, lambda function: compiled(function, network))


def _copy(kind: type[Head], config: dict[str, Any], **options: Any) -> Head:
    return kind.from_config({**config, **options})
