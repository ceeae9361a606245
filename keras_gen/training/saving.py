"""What a model learns besides its weights, and how that goes into a `.keras` file."""

import io
from dataclasses import dataclass, field
from typing import Any

import msgspec
import numpy as np

FORMAT_VERSION = 2


@dataclass
class Progress:
    """Where training stands. A backup holds it, so that a resumed fit ends the same."""

    trained: bool = False
    earlier_steps: int = 0  # taken by optimizers that have since been replaced
    best_score: float | None = None
    best_weights: list[np.ndarray] = field(default_factory=list)
    epochs_since_best: int = 0


def check_format(version: Any) -> None:
    if not isinstance(version, int) or version > FORMAT_VERSION:
        raise ValueError(
            f"The model was saved in format {version}, newer than format {FORMAT_VERSION}, "
            "which this keras_gen reads. Upgrade keras_gen."
        )


def pack(state: Any) -> np.ndarray:
    """A nest of dataclasses and arrays as MessagePack bytes."""

    def encode(value: Any) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        buffer = io.BytesIO()
        np.save(buffer, value, allow_pickle=False)
        return buffer.getvalue()

    return np.frombuffer(msgspec.msgpack.encode(state, enc_hook=encode), "uint8")


def unpack(packed: Any, kind: Any) -> Any:
    def decode(_: type, data: bytes) -> np.ndarray:
        return np.load(io.BytesIO(data), allow_pickle=False)

    return msgspec.msgpack.decode(np.asarray(packed).tobytes(), type=kind, dec_hook=decode)
