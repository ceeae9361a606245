"""Record torch operations once and replay them without Keras' Python in between.

Small networks spend half their time in that Python. `torch.compile` removes it too, but takes
longer to compile than a default fit takes to run.
"""

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import keras
import torch
from torch.fx.experimental.proxy_tensor import make_fx

aten = torch.ops.aten
_IN_PLACE = {
    aten.add.Tensor: aten.add_.Tensor,
    aten.sub.Tensor: aten.sub_.Tensor,
    aten.mul.Tensor: aten.mul_.Tensor,
    aten.clamp_min.Tensor: aten.clamp_min_.Tensor,
    aten.exp2.default: aten.exp2_.default,
    aten.silu.default: aten.silu_.default,
}
_FRESH = {aten.mm.default, aten.clamp_max.default, *_IN_PLACE, *_IN_PLACE.values()}


def record(function: Callable[..., Any], example: Sequence[Any]) -> Callable[..., Any] | None:
    """The operations of `function` on inputs shaped like `example`.

    None where Python reads a tensor's value (a branch, a random seed): a replay would be wrong.
    """
    try:
        module = make_fx(lambda *tensors: function(*tensors))(*[x.clone() for x in example])
    except RuntimeError:
        return None
    _streamline(module.graph)
    module.recompile()
    # TorchScript replays without holding the GIL, so tiles can run side by side.
    with torch.no_grad(), warnings.catch_warnings(action="ignore"):
        script = torch.jit.trace(module, tuple(example), check_trace=False, strict=False)

    def replay(*tensors: Any) -> Any:
        with torch.no_grad(), torch.jit.optimized_execution(False):
            return script.forward(*tensors)

    return replay


def _streamline(graph: torch.fx.Graph) -> None:
    """Drop what only autograd needed, and overwrite results that nothing reads again."""
    for node in graph.nodes:
        if node.target is aten.detach.default:
            node.replace_all_uses_with(node.args[0])
    graph.eliminate_dead_code()
    for node in graph.nodes:
        source: Any = node.args[0] if node.args else None
        spare = getattr(source, "target", None) in _FRESH and len(source.users) == 1
        if spare and node.target in _IN_PLACE and _layout(source) == _layout(node):
            node.target = _IN_PLACE[node.target]


def _layout(node: torch.fx.Node) -> tuple:
    return node.meta["val"].shape, node.meta["val"].dtype


def replayed_train_function(model: keras.Model) -> Callable[[list], dict]:
    """Keras' own `train_step`, recorded once for each shape of batch."""
    graphs: dict[tuple, Callable[..., Any] | None] = {}

    def record_step(batch: Any) -> Callable[..., Any] | None:
        # Recording runs the step, so its effects are undone.
        variables = [*model.variables, *model.optimizer.variables, *model.metrics_variables]
        before = [variable.value.detach().clone() for variable in variables]
        graph = record(
            lambda *leaves: model.train_step(keras.tree.pack_sequence_as(batch, leaves)),
            keras.tree.flatten(batch),
        )
        for variable, value in zip(variables, before):
            variable.assign(value)
        return graph

    def train_function(batches: list) -> dict:
        for batch in batches:
            leaves = keras.tree.flatten(batch)
            shapes = tuple(leaf.shape for leaf in leaves)
            if shapes not in graphs:
                graphs[shapes] = record_step(batch)
            graph = graphs[shapes]
            logs = graph(*leaves) if graph else model.train_step(batch)
        return logs

    return train_function
