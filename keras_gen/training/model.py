"""The base class of every model: `fit` without `compile`, tuned for speed, and saving."""

import inspect
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras
import numpy as np

from keras_gen import checks
from keras_gen.backend import devices, fusion
from keras_gen.backend.compiling import build_optimizer
from keras_gen.io.writing import atomic
from keras_gen.training import saving
from keras_gen.training.batches import Feed, SeededDataset, resolve_seed
from keras_gen.training.callbacks import Guard, KeepBest, needs_every_batch
from keras_gen.training.plan import Job, Plan, fused_steps


class _Unsaved:
    """What belongs to this process only, kept where Keras' attribute tracking does not look."""

    def __init__(self) -> None:
        self.said: dict[str, Any] = {}  # the arguments of the user's own `compile`
        self.functions: dict[Any, Any] = {}
        self.feeding = False  # whether `train_function` is made for a `Feed`
        self.fitting = False


class GenerativeModel(keras.Model):
    """A `keras.Model` that trains on plain data with settings of its own.

    A subclass names the dataclass of what it learns from data besides weights (`Learned`) and
    the extra keywords of its `fit` (`fit_keywords`), and implements the hooks below.
    """

    Learned: type
    train_function: Any
    steps_per_execution: int
    fit_keywords: tuple[str, ...] = ()

    def __init__(self, seed: int | None = None, **kwargs: Any) -> None:
        super().__init__(**{"autocast": False, **kwargs})
        self.seed = resolve_seed(seed)
        self.learned: Any = None
        self.progress = saving.Progress()
        self._unsaved = _Unsaved()

    def make_layers(self) -> None:
        """Create and build all layers from `self.learned`."""
        raise NotImplementedError

    def plan(self, job: Job) -> Plan:
        """Check the data, call `adopt` if the model is new, and say how to train."""
        raise NotImplementedError

    def held_out_batches(self, job: Job) -> Any:
        """A dataset with fixed noise, on which Keras can evaluate the loss."""
        raise NotImplementedError

    def default_loss(self) -> keras.Loss:
        raise NotImplementedError

    def adopt(self, learned: Any) -> None:
        """Take on what was learned from the data, and build the layers if they are missing."""
        self.learned = learned
        if not self.built:
            self.build(None)

    def build(self, input_shape: Any) -> None:
        if self.learned is None:
            self.learned = self.learn_shapes(input_shape)
        if not self.built:
            self.make_layers()

    def learn_shapes(self, input_shape: Any) -> Any:
        """`Learned` for a model that is called on a batch before it has seen data."""
        raise checks.NotTrainedError(f"{type(self).__name__} is built from data: call fit first.")

    def require_trained(self) -> None:
        if not self.progress.trained:
            raise checks.NotTrainedError(
                f"This {type(self).__name__} is not trained yet. Call fit first, or load a "
                "saved model."
            )

    def cached(self, key: Any, make: Callable[[], Any]) -> Any:
        """A compiled function, made once per model."""
        functions, key = self._unsaved.functions, (key, self.run_eagerly)
        if key not in functions:
            functions[key] = make()
        return functions[key]

    def compile(self, *args: Any, **kwargs: Any) -> None:
        """As in Keras, except that whatever is left unsaid is tuned at the next `fit`."""
        said = inspect.signature(keras.Model.compile).bind(self, *args, **kwargs).arguments
        self._unsaved.said = {
            name: value
            for name, value in said.items()
            if name != "self" and value is not None and (name, value) != ("jit_compile", "auto")
        }
        self._compile_with("adam")

    def _compile_with(self, own_optimizer: Any) -> None:
        self.progress.earlier_steps += self._optimizer_steps()
        own = {"optimizer": own_optimizer, "jit_compile": fusion.default_jit(self)}
        if self._unsaved.said.get("run_eagerly"):
            own["jit_compile"] = False
        if self.learned is not None:
            own["loss"] = self.default_loss()
        super().compile(**{**own, **self._unsaved.said})
        self.progress.earlier_steps -= self._optimizer_steps()

    def _optimizer_steps(self) -> int:
        optimizer = getattr(self, "optimizer", None)
        return 0 if optimizer is None else int(keras.ops.convert_to_numpy(optimizer.iterations))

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
        """Train on plain data or a dataset. Other keywords are the model's own, or Keras'."""
        if not 0 <= validation_split < 1:
            raise ValueError(f"validation_split must lie in [0, 1); got {validation_split!r}.")
        checks.optional_count("epochs", epochs, least=0)
        checks.optional_count("steps_per_epoch", steps_per_epoch)
        job = self._job(x, y, batch_size, kwargs)
        job.validation_data, job.validation_split = validation_data, validation_split
        job.verbose = bool(verbose)
        own_optimizer = job.may_hold_out = "optimizer" not in self._unsaved.said
        with devices.device_scope(self):
            plan = self.plan(job)
            steps_per_epoch = steps_per_epoch or len(plan.dataset)
            patience = plan.patience if epochs is None else math.inf
            if epochs is None:
                epochs = math.ceil(plan.steps / steps_per_epoch)
            if own_optimizer:
                n_epochs = max(epochs - kwargs.get("initial_epoch", 0), 1)
                self._compile_with(plan.optimizer(n_epochs * steps_per_epoch))
            elif self.loss is None:
                self._compile_with(None)
            if not self.optimizer.built:
                build_optimizer(self.optimizer, self.trainable_variables)

        callbacks = list(getattr(callbacks, "callbacks", keras.tree.flatten(callbacks or [])))
        data = self._tune(plan.dataset, steps_per_epoch, callbacks)
        if plan.score:
            callbacks.insert(0, KeepBest(plan.score, patience, plan.tolerance))
            if plan.head_start is not None and patience < math.inf and not self.progress.trained:
                callbacks[0].consider(self, plan.head_start)
        kwargs.update(epochs=epochs, verbose=verbose, steps_per_epoch=steps_per_epoch)
        if isinstance(data, Feed):
            kwargs["shuffle"] = False  # its batches are random already
        history = self._guarded_fit(data, callbacks, validation_data=plan.validation, **kwargs)
        # On JAX, averaged weights share buffers with the optimizer, which `evaluate` would free.
        self.set_weights([np.array(weights) for weights in self.get_weights()])
        if plan.finish:
            plan.finish()
        return history

    def _job(self, x: Any, y: Any, batch_size: int | None, kwargs: dict[str, Any]) -> Job:
        """Moves the model's own keywords out of `kwargs`."""
        name, known = type(self).__name__, inspect.signature(keras.Model.fit).parameters
        weights = [kwargs.get(key) for key in ("sample_weight", "class_weight")]
        if x is None or any(value is not None for value in (y, *weights)):
            keywords = f"; its own keywords are {checks.listing(self.fit_keywords)}"
            raise ValueError(
                f"{name} takes its data as the first argument, with no y, sample_weight or "
                f"class_weight{keywords if self.fit_keywords else ''}."
            )
        extras = {key: kwargs.pop(key, None) for key in self.fit_keywords}
        for key in kwargs.keys() - {*known, "steps", "return_dict"}:
            checks.option(f"argument of {name}", key, [*self.fit_keywords, *list(known)[3:]])
        return Job(x, extras, checks.optional_count("batch_size", batch_size))

    def _tune(self, dataset: Any, steps_per_epoch: int, callbacks: list) -> Any:
        """Fuse as many steps as the callbacks allow. Returns what Keras should read."""
        one_by_one = not fusion.can_fuse(self) or any(map(needs_every_batch, callbacks))
        feeding = type(dataset).__getitem__ is SeededDataset.__getitem__
        self._fuse(1 if one_by_one else fused_steps(steps_per_epoch, dataset[0]), feeding)
        if not feeding:
            return dataset
        stack = self.steps_per_execution if fusion.trains_on_stacks(self) else None
        return Feed(dataset, devices.shard_count(), stack)

    def _fuse(self, steps: int, feeding: bool = False) -> None:
        unsaved = self._unsaved
        wanted = unsaved.said.get("steps_per_execution", steps), feeding
        if wanted != (self.steps_per_execution, unsaved.feeding) and not unsaved.fitting:
            self.steps_per_execution, unsaved.feeding = wanted
            self.train_function = self.test_function = self.predict_function = None

    def train_on_batch(self, *args: Any, **kwargs: Any) -> Any:
        self._fuse(1)
        return super().train_on_batch(*args, **kwargs)

    def test_on_batch(self, *args: Any, **kwargs: Any) -> Any:
        self._fuse(1)
        return super().test_on_batch(*args, **kwargs)

    def predict_on_batch(self, *args: Any, **kwargs: Any) -> Any:
        self._fuse(1)
        return super().predict_on_batch(*args, **kwargs)

    def make_train_function(self, force: bool = False) -> None:
        if self._unsaved.feeding and (force or self.train_function is None):
            self.train_function, force = fusion.fused_train_function(self), False
        super().make_train_function(force)

    def _guarded_fit(self, data: Any, callbacks: list, **kwargs: Any) -> keras.callbacks.History:
        def find_place(logs: Any) -> None:  # runs last, so after any backup has been restored
            self.progress.trained = True
            if isinstance(data, Feed):
                data.start = self.progress.earlier_steps + self._optimizer_steps()

        guard, trained = Guard(), self.progress.trained
        variables = [*self.variables, *self.optimizer.variables]
        before = [np.array(variable.numpy()) for variable in variables]
        last = keras.callbacks.LambdaCallback(on_train_begin=find_place)
        self._unsaved.fitting = True
        try:
            with guard.deferring_interrupts():
                return super().fit(data, callbacks=[guard, *callbacks, last], **kwargs)
        except checks.DivergenceError:
            for variable, value in zip(variables, before):
                variable.assign(value)
            self.progress.trained = trained
            raise
        finally:
            self.progress = saving.Progress(self.progress.trained, self.progress.earlier_steps)
            self._initial_epoch = None  # Keras keeps a restored epoch for the next fit too
            self._unsaved.fitting = False

    def evaluate(
        self, x: Any = None, y: None = None, batch_size: int | None = None, **kwargs: Any
    ) -> Any:
        """The loss on plain data or a dataset, with fixed noise."""
        if not kwargs.get("_use_cached_eval_dataset"):
            x = self.held_out_batches(self._job(x, y, batch_size, kwargs))
            if not self.compiled or self.loss is None:
                self._compile_with("adam")
        return super().evaluate(x, **kwargs)

    def set_weights(self, weights: Any) -> None:
        super().set_weights(weights)
        self.progress.trained = True

    def save(self, filepath: str | Path, overwrite: bool = True, **kwargs: Any) -> None:
        """Write one `.keras` file, atomically."""
        if Path(filepath).suffix != ".keras":
            raise ValueError(f"A model file must end in .keras; got {str(filepath)!r}.")
        if not overwrite and Path(filepath).exists():
            raise FileExistsError(f"{filepath} exists, and overwrite is False.")
        with atomic(filepath) as scratch:
            super().save(scratch, **kwargs)

    def save_weights(self, filepath: str | Path, overwrite: bool = True, **kwargs: Any) -> None:
        if kwargs or not overwrite:
            return super().save_weights(filepath, overwrite, **kwargs)
        with atomic(filepath) as scratch:
            super().save_weights(scratch)

    def save_own_variables(self, store: Any) -> None:
        store["state"] = saving.pack((self.learned, self.progress, self._optimizer_steps()))

    def load_own_variables(self, store: Any) -> None:
        kind = tuple[self.Learned | None, saving.Progress, int]  # type: ignore[name-defined]
        learned, self.progress, steps = saving.unpack(store["state"], kind)
        if learned is not None:
            self.adopt(learned)
        if not self.compiled:
            self.progress.earlier_steps += steps
        elif self.built and not self.optimizer.built:
            build_optimizer(self.optimizer, self.trainable_variables)

    def get_build_config(self) -> None:
        """Nothing: `load_own_variables` builds the model, and its errors are not swallowed."""

    def get_compile_config(self) -> dict[str, Any]:
        """Only the user's own choices: what we tuned for one backend is wrong for another."""
        said = {**self._unsaved.said}
        if said.get("jit_compile"):  # it means XLA on two backends, a long wait on the third
            del said["jit_compile"]
        return keras.saving.serialize_keras_object(said)

    def compile_from_config(self, config: dict[str, Any]) -> None:
        self.compile(**keras.saving.deserialize_keras_object(config))

    def arguments(self, **renamed: Any) -> dict[str, Any]:
        """The constructor's arguments. All but the `renamed` are attributes of the same name."""
        names = inspect.signature(type(self).__init__).parameters.keys() - {"self", "kwargs"}
        return {name: getattr(self, name) for name in sorted(names - renamed.keys())} | renamed

    def get_config(self) -> dict[str, Any]:
        config = {**self.arguments(), "name": self.name, "dtype": self.dtype_policy.name}
        return {**keras.saving.serialize_keras_object(config), "format": saving.FORMAT_VERSION}

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> Any:
        config = dict(config)
        saving.check_format(config.pop("format"))
        return cls(**keras.saving.deserialize_keras_object(config, custom_objects))

    def fresh_copy(self) -> Any:
        """An untrained model with the same arguments and the same `compile` choices."""
        copy = self.from_config(self.get_config())
        if self._unsaved.said:
            copy.compile_from_config(self.get_compile_config())
        return copy
