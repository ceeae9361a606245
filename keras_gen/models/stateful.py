"""A Keras model that learns more than weights: how that state is set, undone and saved."""

import contextlib
import copy
import inspect
import io
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import keras
import numpy as np

from keras_gen import checks
from keras_gen.backend import devices, fusion
from keras_gen.backend.forks import claim_backend
from keras_gen.io.writing import atomic
from keras_gen.seeds import resolve_seed
from keras_gen.training import allowlist, saving


@dataclass
class _Untracked:
    """Keras would wrap these dictionaries, and search them for weights, as attributes."""

    choices: dict[str, Any] = field(default_factory=dict)  # the user's arguments to `compile`
    functions: dict[Any, Any] = field(default_factory=dict)
    validation: Any = None  # the batches of the `fit` that is running


class _WeightsInMemory(io.BytesIO):
    """h5py crashes the process on a full disk. Keras takes a buffer, but checks its name."""

    def __str__(self) -> str:
        return "memory.weights.h5"


class StatefulModel[State](keras.Model):
    """`state` is a frozen dataclass of type `state_type`: what `adapt` learned from the data.

    A subclass keeps each argument of its constructor as an attribute of the same name.
    """

    state_type: type[State]
    built: bool
    loss: Any
    _xla_pays = True  # where the backend can do without it

    def __init__(self, seed: int | None = None, **kwargs: Any) -> None:
        claim_backend()
        super().__init__(**{"autocast": False, **kwargs})
        self.seed = resolve_seed(seed)
        self.progress = saving.Progress()
        self._state: State | None = None
        self._untracked = _Untracked()

    @property
    def has_state(self) -> bool:
        return self._state is not None

    @property
    def state(self) -> State:
        if self._state is None:
            raise checks.NotTrainedError(
                f"This {type(self).__name__} is not trained yet. Call fit or adapt on data first."
            )
        return self._state

    def set_state(self, state: State) -> None:
        """Take on a state that suits the present network, if there is one."""
        self._state = state

    def restart(self, state: State) -> None:
        """Take on `state`, and drop the network that there may be, with all its training."""
        if self.built:
            self._unbuild()
        self._state, self.progress = state, saving.Progress(adapted=True)

    def ensure_built(self) -> None:
        claim_backend()
        if not self.built:
            with devices.device_scope(self):
                self.build(None)

    def _unbuild(self) -> None:
        """Keras builds a model or an optimizer only once, so each takes a new one's attributes."""
        choices, compiled = self._untracked.choices, self.compiled
        with devices.device_scope(self):
            new = type(self)(**self.arguments(), name=self.name, dtype=self.dtype_policy)
            for name in [name for name in vars(self) if name.startswith("_")]:
                del self.__dict__[name]
            self.__dict__.update(vars(new), build=self.build)  # `build` is bound to its model
            if (
                isinstance(optimizer := choices.get("optimizer"), keras.Optimizer)
                and optimizer.built
            ):
                vars(optimizer).update(vars(optimizer.from_config(optimizer.get_config())))
            if compiled:
                self.compile(**choices)

    @property
    def trained(self) -> bool:
        """By `fit`, `set_weights` or `train_on_batch`."""
        if self.progress.trained or not (self.built and self.compiled):
            return self.progress.trained
        return bool(keras.ops.convert_to_numpy(self.optimizer.iterations))

    def require_trained(self) -> None:
        if not self.trained:
            raise checks.NotTrainedError(
                f"This {type(self).__name__} is not trained yet. Call fit first, or load a "
                "saved model."
            )

    def set_weights(self, weights: Any) -> None:
        super().set_weights(weights)
        self.progress.trained = True

    @contextlib.contextmanager
    def all_or_nothing(self) -> Iterator[None]:
        """If the block fails, the state, the weights and the optimizer are as they were."""
        claim_backend()
        attributes, progress = dict(vars(self)), copy.copy(self.progress)
        variables = [*self.variables, *(self.optimizer.variables if self.compiled else [])]
        values = [np.array(variable.numpy()) for variable in variables]
        try:
            yield
        except BaseException:
            state, was_built = attributes["_state"], attributes["built"]
            self.__dict__.update(attributes)
            for variable, value in zip(variables, values):
                variable.assign(value)
            if not was_built:
                self._unbuild()
            self._state, self.progress = state, progress
            self._untracked.functions.clear()
            raise

    def cached(self, key: Any, make: Callable[[], Any]) -> Any:
        """A compiled function, made once per network."""
        functions = self._untracked.functions
        key = key, self.run_eagerly, self._choices.get("jit_compile")
        if key not in functions:
            functions[key] = make()
        return functions[key]

    # Compiling

    @property
    def _choices(self) -> dict[str, Any]:
        """The arguments that the user gave to `compile`."""
        return self._untracked.choices

    def compile(self, *args: Any, **kwargs: Any) -> None:
        """As in Keras, except that `fit` chooses whatever is left out, the optimizer too."""
        given = inspect.signature(keras.Model.compile).bind(self, *args, **kwargs).arguments
        self._untracked.choices = {
            name: value
            for name, value in given.items()
            if name != "self" and value is not None and (name, value) != ("jit_compile", "auto")
        }
        self._compile_with("adam")

    def _compile_with(self, default_optimizer: Any) -> None:
        jit = not self._choices.get("run_eagerly") and fusion.default_jit(self, self._xla_pays)
        self.loss = None  # Keras would keep that of an earlier call
        super().compile(**{"optimizer": default_optimizer, "jit_compile": jit, **self._choices})
        self._untracked.functions["fused"] = {}

    def get_compile_config(self) -> dict[str, Any]:
        """Only the user's choices: what suits one backend is wrong for another."""
        choices = dict(self._choices)
        if choices.get("jit_compile"):  # it means XLA on two backends, a long wait on the third
            del choices["jit_compile"]
        return _loadable(choices)

    def compile_from_config(self, config: dict[str, Any]) -> None:
        self.compile(**keras.saving.deserialize_keras_object(allowlist.portable(config)))

    # Saving

    def arguments(self, **renamed: Any) -> dict[str, Any]:
        """The constructor's arguments. All but the `renamed` are attributes of the same name."""
        _, *parameters = inspect.signature(type(self).__init__).parameters.values()
        names = {p.name for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)}
        return {name: getattr(self, name) for name in sorted(names - renamed.keys())} | renamed

    def get_config(self) -> dict[str, Any]:
        config = {**self.arguments(), "name": self.name, "dtype": self.dtype_policy.name}
        return {**_loadable(config), "format": saving.FORMAT_VERSION}

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> Self:
        config = dict(config)
        saving.check_format(config.pop("format"))
        return cls(**keras.saving.deserialize_keras_object(config, custom_objects))

    def fresh_copy(self) -> Self:
        """An untrained model with the same arguments and the same `compile` choices."""
        other = self.from_config(self.get_config())
        if self._choices:
            other.compile_from_config(self.get_compile_config())
        return other

    def get_build_config(self) -> None:
        """Nothing: `load_own_variables` builds the model, and its errors are not swallowed."""

    def save_own_variables(self, store: Any) -> None:
        super().save_own_variables(store)
        self.progress.trained = self.trained
        store["state"] = saving.pack(self._state, self.progress)

    def load_own_variables(self, store: Any) -> None:
        state, progress = saving.unpack(store["state"], self.state_type)
        if self.built and not (self.progress.adapted or self.trained):  # built from a shape alone
            self._unbuild()
        vars(self.progress).update(vars(progress))  # in place: the callbacks of a fit share it
        if state is None:
            return
        self.set_state(state)
        self.ensure_built()
        super().load_own_variables({key: store[key] for key in set(store.keys()) - {"state"}})
        if self.compiled and not self.optimizer.built:
            self.optimizer.build(self.trainable_variables)

    def save(self, filepath: str | Path, overwrite: bool = True, **kwargs: Any) -> None:
        """Write one `.keras` file, atomically."""
        if Path(filepath).suffix != ".keras":
            raise ValueError(f"A model file must end in .keras; got {str(filepath)!r}.")
        if not overwrite and Path(filepath).exists():
            raise FileExistsError(f"{filepath} exists, and overwrite is False.")
        if self.has_state:
            self.ensure_built()
        with atomic(filepath) as scratch:
            super().save(scratch, **kwargs)

    def load_weights(self, *args: Any, **kwargs: Any) -> None:
        with self.all_or_nothing():
            super().load_weights(*args, **kwargs)

    def save_weights(self, filepath: str | Path, overwrite: bool = True, **kwargs: Any) -> None:
        """Atomic too, since a backup is written by this."""
        if kwargs or not overwrite:
            return super().save_weights(filepath, overwrite, **kwargs)
        if not str(filepath).endswith(".weights.h5"):
            raise ValueError(f"A file of weights must end in .weights.h5; got {str(filepath)!r}.")
        super().save_weights(weights := _WeightsInMemory())
        with atomic(filepath) as scratch:
            scratch.write_bytes(weights.getbuffer())


def _loadable(values: dict[str, Any]) -> dict[str, Any]:
    """Serialised, unless the file could then never be opened."""
    config = keras.saving.serialize_keras_object(values)
    if reason := allowlist.refusal(config):
        raise ValueError(
            f"This model cannot be saved or copied: {reason}. Use a layer or a named function, "
            "registered with keras.saving.register_keras_serializable."
        )
    return config
