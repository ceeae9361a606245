"""The base class of every model: `fit`, `evaluate` and `predict` on plain data."""

import dataclasses
import inspect
import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import keras
import numpy as np
import pandas as pd
from keras import ops

from keras_gen import checks
from keras_gen.backend import devices, fusion
from keras_gen.backend.compiling import Function, Tensor, compiled, to_numpy
from keras_gen.models.stateful import StatefulModel
from keras_gen.training.batches import Feed, SeededDataset
from keras_gen.training.callbacks import Guard, KeepBest, needs_every_batch, sets_learning_rate
from keras_gen.training.plan import Job, Plan, Selection
from keras_gen.training.streams import Stream, n_batches

_STEPS_ON_OWN_BATCHES = 5000  # the budget where nothing is known of the data
_PATIENCE = 5  # epochs
_KERAS_ARGUMENTS = list(inspect.signature(keras.Model.fit).parameters)[3:]


class _Mean(keras.Loss):
    """Keras' own reduction, which knows about several devices."""

    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        return y_pred


class GenerativeModel[State](StatefulModel[State]):
    """A `keras.Model` that trains on plain data, with defaults of its own.

    A subclass sets `state_type`, and implements `adapt`, `build`, `call`, `compute_loss` and
    `batches`. The other hooks have defaults. docs/adding-a-model.md has an example.

    Attributes:
        data_keywords: The keywords of `fit` and `evaluate` that go to `prepare`.
        dataset_type: A kind of dataset that holds plain data. Any other is taken as it is.

    Example:
        >>> model, x = kg.FlowMatching(n_units=16, n_layers=1), kg.datasets.datasaurus(500)
        >>> history = model.fit(x[:400], epochs=2, validation_data=x[400:], verbose=0)
        >>> sorted(history.history)
        ['loss', 'val_loss']
        >>> model.evaluate(x[400:], verbose=0) > 0
        True
        >>> model.predict(x[:3]).shape
        (3, 2)
    """

    data_keywords: tuple[str, ...] = ()
    dataset_type: Any = ()

    # What a subclass says

    def prepare(self, x: Any, **keywords: Any) -> Any:
        """The user's data, checked and in one form. What is in that form already passes."""
        return x

    def prepare_validation(self, validation_data: Any, data: Any) -> Any:
        """Like `prepare`, beside the prepared training `data`."""
        return self.prepare(validation_data)

    def join(self, parts: list[Any]) -> Any:
        """The pieces that a generator gave, as one data set."""
        if isinstance(parts[0], pd.DataFrame):
            return pd.concat(parts, ignore_index=True)
        if np.ndim(parts[0]) < 2:
            raise ValueError(
                f"Each part must hold several rows; got shape {tuple(np.shape(parts[0]))}. "
                "Batch the dataset, or give one column the shape (n, 1)."
            )
        return np.concatenate(parts)

    def adapt(self, x: Any) -> None:
        """Learn from data what `build` needs, and pass that to `restart`."""
        raise NotImplementedError

    def batches(self, x: Any, batch_size: int | None = None) -> SeededDataset:
        """Training batches of `x`, in the network's units."""
        raise NotImplementedError

    def validation_batches(self, data: Any, batch_size: int | None = None) -> SeededDataset:
        """Batches whose noise is always the same."""
        return self.batches(data, batch_size).for_validation()

    def plan(self, job: Job) -> Plan:
        """How to train on this data."""
        if job.validation_split:
            raise ValueError(f"{type(self).__name__} takes validation_data, not validation_split.")
        held = self.held_out(job)
        selection = None if held is None else Selection(self.loss_on(held), 0.0, _PATIENCE)
        return Plan(self.batches(job.data, job.batch_size), validation=held, selection=selection)

    def predictions(self, x: Any) -> Any:
        """What `predict` gives for plain data."""
        return super().predict(x, verbose=0)

    # What it can use

    def held_out(self, job: Job) -> Any:
        """The batches of the job's `validation_data`, if it has any."""
        return None if job.validation_data is None else self.validation_batches(job.validation_data)

    def reduce_loss(self, losses: Tensor, sample_weight: Tensor = None) -> Tensor:
        """For `compute_loss`: the weighted mean of `losses`, plus the layers' own penalties."""
        if self.loss is not None:
            raise ValueError(
                f"{type(self).__name__} has a loss of its own: compile it without one."
            )
        if sample_weight is not None:
            more_axes = [None] * (len(losses.shape) - len(sample_weight.shape))
            losses = losses * ops.cast(sample_weight, losses.dtype)[..., *more_axes]
        losses = losses + sum(ops.sum(ops.cast(penalty, "float32")) for penalty in self.losses)
        return _Mean(name="mean", dtype="float32")(losses, losses)

    def loss_on(
        self, dataset: SeededDataset, losses: Function | None = None
    ) -> Callable[[], float]:
        """A function that gives the loss at the weights of its time.

        That is the mean of `losses(x, y, y_pred)`, or by default what `compute_loss` gives.
        """
        structure = dataset[0]
        batches = [keras.tree.flatten(dataset[index]) for index in range(len(dataset))]

        def mean(*leaves: Tensor) -> Tensor:
            batch = keras.tree.pack_sequence_as(structure, leaves)
            x, y, weights = keras.utils.unpack_x_y_sample_weight(batch)
            if losses is None:
                return self.compute_loss(x=x, y=y, y_pred=self(x), sample_weight=weights)
            return ops.mean(losses(x, y, self(x)) * (1 if weights is None else weights))

        function = self.cached("loss", lambda: compiled(mean, self))
        return lambda: float(np.mean([to_numpy(function(*batch)) for batch in batches]))

    # Keras' methods, for plain data

    def fit(
        self,
        x: Any = None,
        y: None = None,
        batch_size: int | None = None,
        epochs: int | None = None,
        verbose: int | str = "auto",
        callbacks: Any = None,
        validation_split: float = 0.0,
        validation_data: Any = None,
        *,
        steps_per_epoch: int | None = None,
        **kwargs: Any,
    ) -> keras.callbacks.History:
        """Train on plain data or a dataset, after `adapt` and `build` if they are still due.

        If it fails, the model is as it was. After Ctrl-C it is finished with what it has learned.

        Args:
            x: Plain data, a generator of its parts, or a dataset of batches.
            y: Stays None: the data is its own target.
            batch_size: By default the model's.
            epochs: If None, the model sets the budget and may stop early.
            verbose: As in Keras.
            callbacks: As in Keras.
            validation_split: The share of plain data to hold out, if the model's `plan` can.
            validation_data: Held-out data like `x`, which picks the best epoch.
            steps_per_epoch: By default a fixed share of the budget.
            **kwargs: The model's `data_keywords`, such as `condition`; else Keras' arguments.

        Returns:
            Keras' `History`.
        """
        if not 0 <= validation_split < 1:
            raise ValueError(f"validation_split must lie in [0, 1); got {validation_split!r}.")
        checks.optional_count("epochs", epochs, least=0)
        checks.optional_count("steps_per_epoch", steps_per_epoch)
        self.check_fit_arguments(kwargs)
        callbacks = list(getattr(callbacks, "callbacks", keras.tree.flatten(callbacks or [])))
        most_parts = steps_per_epoch and steps_per_epoch * (epochs or 1)
        job = self._job(x, y, batch_size, kwargs, most_parts)
        job = dataclasses.replace(job, validation_split=validation_split, verbose=bool(verbose))
        if validation_split and getattr(job.data, "given", isinstance(job.data, Stream)):
            raise ValueError("validation_split needs plain data; pass validation_data instead.")

        validation_data = self._gathered(validation_data, kwargs.get("validation_steps"))

        with self.all_or_nothing():
            with devices.device_scope(self):
                plan = self._plan(job, validation_data)
                may_stop, length = epochs is None, steps_per_epoch or n_batches(plan.batches)
                if epochs is None:
                    epochs = math.ceil(plan.steps / length) if length else 1
                if "optimizer" not in self._choices:
                    steps = max(epochs - kwargs.get("initial_epoch", 0), 1) * (length or 1)
                    decays = bool(length) and not any(map(sets_learning_rate, callbacks))
                    self._compile_with(plan.optimizer(steps, decays))
                if not self.optimizer.built:
                    self.optimizer.build(self.trainable_variables)
            self.progress = self.progress.between_fits()  # a checkpoint holds another fit's best
            if plan.selection:
                callbacks.insert(0, KeepBest(plan.selection, self.progress, may_stop))
            kwargs.update(epochs=epochs, steps_per_epoch=steps_per_epoch, verbose=verbose)
            interrupted = self._train(plan, length, callbacks, kwargs)
        if interrupted:
            raise KeyboardInterrupt
        return self.history

    def check_fit_arguments(self, names: Iterable[str]) -> None:
        valid = dict.fromkeys([*self.data_keywords, *_KERAS_ARGUMENTS])
        for name in names:
            checks.option(f"argument of {type(self).__name__}", name, valid)

    def _job(
        self, x: Any, y: Any, batch_size: int | None, kwargs: dict, most_parts: int | None
    ) -> Job:
        """Moves the keywords that describe the data out of `kwargs`."""
        keywords = {key: kwargs.pop(key) for key in self.data_keywords if key in kwargs}
        keywords = {key: value for key, value in keywords.items() if value is not None}
        others = {"y": y} | {key: kwargs.get(key) for key in ("class_weight", "sample_weight")}
        unwanted = [name for name, value in others.items() if value is not None]
        if x is None or unwanted:
            raise ValueError(
                f"{type(self).__name__} takes its data as the first argument, with no "
                f"{' or '.join(unwanted or ['y'])}. Its keywords for data are: "
                f"{checks.listing(self.data_keywords) or 'none'}."
            )
        checks.optional_count("batch_size", batch_size)
        x = self._gathered(x, most_parts)
        if isinstance(x, (Stream, self.dataset_type)) and (keywords or batch_size):
            names = checks.listing([*keywords, *["batch_size"] * bool(batch_size)])
            raise ValueError(f"Give {names} to the dataset itself.")
        data = x if isinstance(x, Stream) else self.prepare(x, **keywords)
        return Job(data, batch_size)

    def _gathered(self, x: Any, most_parts: int | None) -> Any:
        """A `Stream` of batches that are to be taken as they are, or else the data in one piece."""
        if isinstance(x, self.dataset_type):
            return x.replace(given=True)
        if (stream := Stream.of(x)) is None:
            return x
        return stream if stream.has_batches else self.join(stream.parts(most_parts))

    def _plan(self, job: Job, validation_data: Any) -> Plan:
        if isinstance(job.data, Stream) and not self.built:
            self.build(keras.tree.map_structure(lambda x: tuple(x.shape), job.data.first[0]))
        elif not (isinstance(job.data, Stream) or self.progress.adapted or self.trained):
            self.adapt(job.data)
        self.ensure_built()
        if validation_data is not None and not isinstance(validation_data, Stream):
            held = self.prepare_validation(validation_data, job.data)
            job = dataclasses.replace(job, validation_data=held)
        if isinstance(job.data, Stream):
            plan = Plan(job.data.items, _STEPS_ON_OWN_BATCHES, validation=self.held_out(job))
        else:
            plan = self.plan(job)
        if isinstance(validation_data, Stream):
            return dataclasses.replace(plan, validation=validation_data.items)
        return plan

    def _train(self, plan: Plan, length: int | None, callbacks: list, kwargs: dict) -> bool:
        """Keras' `fit`, as fast as the callbacks allow. Returns whether it was interrupted."""
        data, steps = plan.batches, 1
        ours = getattr(type(data), "__getitem__", None) is SeededDataset.__getitem__
        can_fuse = length and isinstance(data, keras.utils.PyDataset)
        if can_fuse and not any(map(needs_every_batch, callbacks)):
            steps = fusion.steps_per_call(self, length or 1, data[0])
        steps = self._choices.get("steps_per_execution", steps)
        guard = Guard(self.progress, steps)
        functions = self._untracked.functions.setdefault("fused", {})
        callbacks, self._untracked.validation = [guard, *callbacks], plan.validation
        # Once more, since the network and the optimizer may be new.
        with self.all_or_nothing(), guard.deferring_interrupts():
            try:
                with fusion.fused(self, steps, ours, functions) as stack:
                    if ours:
                        data = Feed(data, devices.shard_count(), stack)
                        callbacks.append(data.starter(self.progress))
                        kwargs.update(shuffle=False, steps_per_epoch=length)
                    elif not isinstance(data, keras.utils.PyDataset):
                        kwargs.update(shuffle=False)
                    super().fit(
                        data, callbacks=callbacks, validation_data=plan.validation, **kwargs
                    )
            except KeyboardInterrupt:
                if guard.interrupts > 1 or not guard.started:
                    raise
                guard.interrupts = 1
                self.optimizer.finalize_variable_values(self.trainable_weights)
                self.set_weights(self.progress.best_weights or self.get_weights())
            finally:
                self._untracked.validation = None
                devices.forget_restored_epoch(self)
            # On JAX, averaged weights share buffers with the optimizer, which `evaluate` frees.
            self.set_weights([np.array(weights) for weights in self.get_weights()])
            self.progress = self.progress.between_fits()
            if plan.finish:
                plan.finish()
        return bool(guard.interrupts)

    def evaluate(
        self, x: Any = None, y: None = None, batch_size: int | None = None, **kwargs: Any
    ) -> Any:
        """The loss, with noise that is always the same.

        Args:
            x: Plain data or a dataset.
            y: Stays None.
            batch_size: By default the model's.
            **kwargs: The model's `data_keywords`; else Keras' arguments.

        Returns:
            The loss, in a list with the metrics if some were compiled.
        """
        if not self.compiled:
            self._compile_with("adam")
        if x is not None and x is self._untracked.validation:  # from Keras' `fit`
            return super().evaluate(x, **kwargs)
        job = self._job(x, y, batch_size, kwargs, kwargs.get("steps"))
        if isinstance(job.data, Stream):
            return super().evaluate(job.data.items, **kwargs)
        self.require_trained()
        return super().evaluate(self.validation_batches(job.data, batch_size), **kwargs)

    def predict(
        self,
        x: Any,
        batch_size: int | None = None,
        verbose: int | str = "auto",
        steps: int | None = None,
        callbacks: Any = None,
        **keywords: Any,
    ) -> Any:
        """Where a flow carries points, a table with its gaps filled, or a series' next values.

        Args:
            x: Plain data; or batches, for which it gives what `call` does.
            batch_size: For batches, as in Keras.
            verbose: Likewise.
            steps: Likewise.
            callbacks: Likewise.
            **keywords: What else describes plain data, such as `condition`.

        Returns:
            For plain data, one prediction for each row or time, in your units.
        """
        x = self._gathered(x, steps)
        if isinstance(x, Stream):
            x = x.items
        elif isinstance(x, self.dataset_type):
            x = self.batches(x)
        elif not isinstance(x, Mapping):
            self.require_trained()
            return self.predictions(x, **keywords)
        return super().predict(x, batch_size, verbose, steps, callbacks, **keywords)
