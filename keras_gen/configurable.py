"""Choices that users can extend: paths, couplings, bases, solvers and heads."""

from collections.abc import Mapping
from typing import Any, Self

import keras

from keras_gen import checks

register = keras.saving.register_keras_serializable("keras_gen")


class Configurable:
    """Saved as its attributes, which have to be the arguments of its constructor."""

    def get_config(self) -> dict[str, Any]:
        return dict(vars(self))

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return cls(**config)


def resolve[Choice](what: str, choice: Any, named: Mapping[str, Any], kind: type[Choice]) -> Choice:
    """The object that `choice` is, or that it names: here, or in Keras' registry."""
    if isinstance(choice, kind):
        return choice
    registered = keras.saving.get_registered_object(choice) if isinstance(choice, str) else None
    if isinstance(registered, type) and issubclass(registered, kind):
        return registered()
    return named[checks.option(what, choice, named)]()
