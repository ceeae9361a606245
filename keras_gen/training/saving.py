"""What a model learns besides its weights, and how that goes into a `.keras` file."""

import io
from dataclasses import dataclass, field
from typing import Any

import msgspec
import numpy as np

FORMAT_VERSION = 3


@dataclass
class Progress:
    """Where training stands. A backup holds it, so that a resumed fit ends the same."""

    adapted: bool = False
    trained: bool = False
    steps: int = 0  # the number of batches seen, in all fits
    best_score: float | None = None
    best_weights: list[np.ndarray] = field(default_factory=list)
    epochs_since_best: int = 0

    def between_fits(self) -> "Progress":
        return Progress(self.adapted, self.trained, self.steps)


def check_format(version: Any) -> None:
    if not isinstance(version, int) or version > FORMAT_VERSION:
        raise ValueError(
            f"The model was saved in format {version}, newer than format {FORMAT_VERSION}, "
            "which this keras_gen reads. Upgrade keras_gen."
        )


def pack(state: Any, progress: Progress) -> np.ndarray:
    """A nest of dataclasses and arrays as MessagePack bytes."""

    def encode(value: Any) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        buffer = io.BytesIO()
        np.save(buffer, value, allow_pickle=False)
        return buffer.getvalue()

    return np.frombuffer(msgspec.msgpack.encode((state, progress), enc_hook=encode), "uint8")


def unpack(packed: Any, state_type: Any) -> tuple[Any, Progress]:
    def decode(_: type, data: bytes) -> np.ndarray:
        return np.load(io.BytesIO(data), allow_pickle=False)

    state, progress, *later_steps = msgspec.msgpack.decode(np.asarray(packed).tobytes())
    if later_steps:  # formats 1 and 2 count the steps of the last optimizer apart
        progress["steps"] = progress["earlier_steps"] + later_steps[0]
    kind = tuple[state_type | None, Progress]
    return msgspec.convert((state, progress), kind, dec_hook=decode)
