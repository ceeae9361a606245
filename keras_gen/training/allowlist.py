"""What a model file may ask Keras to make. Keras itself would fetch any of its own functions."""

import copy
from collections.abc import Iterator
from typing import Any

import keras

_MATHEMATICS = ("activations", "constraints", "initializers", "losses", "metrics", "regularizers")
_FUNCTIONS = {"builtins", "keras.ops", *(f"keras.{name}" for name in _MATHEMATICS)}
_CLASSES = {
    *_FUNCTIONS,
    "keras.dtype_policies",
    "keras.layers",
    "keras.optimizers",
    "keras.optimizers.schedules",
}
_MODELS = {
    ("keras", "DTypePolicy"),
    ("keras", "Sequential"),
    ("keras.src.models.functional", "Functional"),
}
_FETCHED_FROM = ("keras", "keras_cv", "keras_hub", "keras_nlp")  # without being registered
_LOADERS = ("TFSMLayer", "TorchModuleWrapper")  # layers that open other files, or unpickle


def portable(config: Any) -> Any:
    """A copy in which torch's own versions of Keras' optimizers have their public names."""
    config = copy.deepcopy(config)
    for item in _objects(config):
        if str(item.get("module")).startswith("keras.src.backend.torch.optimizers."):
            item.update(module="keras.optimizers", registered_name=None)
    return config


def refusal(config: Any, custom_objects: dict[str, Any] | None = None) -> str | None:
    """Why `config` may not be loaded, if it may not.

    Users' own classes pass: Keras makes none that is not registered, and says so itself.
    """
    for item in _objects(portable(config)):
        name, module = item["class_name"], str(item.get("module"))
        if name == "__lambda__":
            return "it holds a Python lambda"
        if _is_registered(item, custom_objects):
            continue
        if name == "Lambda":
            functions = [item["config"].get("function"), *_objects(item["config"].get("mask"))]
            functions += _objects(item["config"].get("output_shape"))
            if not all(_is_registered(function, custom_objects) for function in functions):
                return "it holds a Lambda layer whose function is not registered"
        if name == "function":
            name, allowed = item["config"], module in _FUNCTIONS
        else:  # `x * t` in a Functional model is one of Keras' own operations
            allowed = module in _CLASSES or module.startswith("keras.src.ops.")
            allowed = (allowed and name not in _LOADERS) or (module, name) in _MODELS
        if not allowed and module.partition(".")[0] in _FETCHED_FROM:
            return f"it refers to {module}.{name}, which is no layer, loss or optimizer"
    return None


def _objects(config: Any) -> Iterator[dict]:
    if isinstance(config, dict):
        if "class_name" in config and "config" in config:
            yield config
        config = list(config.values())
    for item in config if isinstance(config, list | tuple) else []:
        yield from _objects(item)


def _is_registered(item: Any, custom_objects: dict[str, Any] | None) -> bool:
    """By the name that Keras looks up first."""
    if not isinstance(item, dict):
        return False
    name = item.get("config" if item.get("class_name") == "function" else "registered_name")
    return isinstance(name, str) and bool(keras.saving.get_registered_object(name, custom_objects))
