"""How a network's output changes along a direction in parameter space, in one forward-mode pass."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd.forward_ad import dual_level, make_dual, unpack_dual
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_map_only
lazy from torch.fx.experimental.proxy_tensor import make_fx

from reference_training.weighting.calls import Aside, Inputs, Tensors

Dual = tuple[Tensor, Tensor]
"""A value and its tangent."""


class OutputTangent:
    """Works under autocast and on compiled models, and leaves batch norm's running statistics alone."""

    not_saved = ("_compile", "_compiled")

    def __init__(self, compile: bool = False) -> None:
        """With `compile`, every call must bring the same model and shapes."""
        self._compile = compile
        self._compiled: Callable[..., Dual] | None = None

    @torch.enable_grad()  # So that the model's own `no_grad` blocks show. No parameter needs a gradient.
    def __call__(self, model: Aside, direction: Tensors, inputs: Inputs) -> Dual:
        """The logits, and their derivative as the parameters move along `direction`."""
        arguments = (model.detached(), direction, dict(model.named_buffers()), inputs)

        def tangent(parameters: Tensors, direction: Tensors, buffers: Tensors, inputs: Inputs) -> Dual:
            with dual_level(), sdpa_kernel(SDPBackend.MATH):  # Fused attention has no forward-mode rule.
                with warnings.catch_warnings():  # torch's first dual tensor trips its own deprecation.
                    warnings.filterwarnings("ignore", "`torch.jit.script")
                    duals = {name: make_dual(parameters[name], direction[name]) for name in direction}
                with _FastAndTyped(duals):
                    logits = model.with_tensors(parameters | duals | buffers, inputs)
                return _parts(logits)

        if not self._compile:
            return tangent(*arguments)
        if self._compiled is None:
            self._compiled = _compile(tangent, arguments)
        return self._compiled(*arguments)


def _compile(function: Callable[..., Dual], arguments: tuple[Any, ...]) -> Callable[..., Dual]:
    """Tracing turns forward-mode differentiation into plain operators, which the compiler can fuse."""
    traced = make_fx(function)(*arguments)
    shape_checks = (torch.ops.aten.is_same_size.default, torch.ops.aten._has_same_storage_numel.default)
    for node in [node for node in traced.graph.nodes if node.target in shape_checks]:
        traced.graph.erase_node(node)  # Unused, and each would split the compiled graph.
    traced.recompile()
    return torch.compile(traced, dynamic=False, fullgraph=True)


class _FastAndTyped(TorchFunctionMode):
    """Replaces two slow rules of torch's, heeds `no_grad`, and keeps each tangent in its value's precision.

    Under autocast, torch's normalisation layers give a bfloat16 value a float32 tangent, which the
    next convolution refuses.
    """

    def __init__(self, parameters: Tensors) -> None:
        super().__init__()
        self._parameters = set(map(id, parameters.values()))

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Any,
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        # Reentrant checkpointing hides the parameters from torch, which would then drop their tangents.
        if any(
            id(argument) in self._parameters and unpack_dual(argument).tangent is None for argument in args
        ):
            raise NotImplementedError("A parameter is used inside a custom autograd Function.")
        if not torch.is_grad_enabled():
            return _without_tangents(func, args, kwargs or {})
        if func is Tensor.__deepcopy__:  # Recomputed layers copy themselves, and tracing cannot copy storage.
            return args[0].clone()
        if func is F.batch_norm:
            return _batch_norm(*args, **(kwargs or {}))
        if func is F.conv2d and not kwargs and unpack_dual(args[0]).tangent is None:
            return _first_convolution(*args)
        output = func(*args, **(kwargs or {}))
        if isinstance(output, Tensor):
            value, tangent = unpack_dual(output)
            if tangent is not None and tangent.dtype != value.dtype:
                return make_dual(value.detach(), tangent.to(value.dtype))
        return output


def _without_tangents(func: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Forward mode ignores `no_grad`, and would differentiate what the backward pass does not."""
    values, options = tree_map_only(
        Tensor, lambda x: x if unpack_dual(x).tangent is None else x.detach(), (args, kwargs)
    )
    output = func(*values, **options)
    return args[0] if args and output is values[0] else output  # Changed in place, it keeps its tangent.


def _batch_norm(
    inputs: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """Its Jacobian in the input is symmetric, so the fused backward kernel also gives the tangent."""
    x, dx = _parts(inputs)
    gain, dgain = (None, None) if weight is None else _parts(weight)
    offset, doffset = (None, None) if bias is None else _parts(bias)
    running = (None, None) if training else (running_mean, running_var)
    y, mean, inverse_std = torch.native_batch_norm(x, gain, offset, *running, training, 0.0, eps)
    dy = torch.ops.aten.native_batch_norm_backward(
        dx, x, gain, *running, mean, inverse_std, training, eps, [True, False, False]
    )[0]
    if dgain is not None:  # The output is linear in the gain and the offset.
        statistics = (mean, inverse_std**-2 - eps) if training else running
        dy = dy + torch.native_batch_norm(x, dgain, doffset, *statistics, False, 0.0, eps)[0]
    return make_dual(y, dy)


def _first_convolution(images: Tensor, weight: Tensor, bias: Tensor | None = None, *options: Any) -> Tensor:
    """The images have no tangent, and torch would convolve zeros for it."""
    biases = (None, None) if bias is None else _parts(bias)
    value, tangent = (F.conv2d(images, w, b, *options) for w, b in zip(_parts(weight), biases, strict=True))
    return make_dual(value, tangent)


def _parts(dual: Tensor) -> Dual:
    value, tangent = unpack_dual(dual)
    return value.detach(), torch.zeros_like(value) if tangent is None else tangent
