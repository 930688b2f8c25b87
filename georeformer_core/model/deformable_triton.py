"""Deformable sampling of one level as a Triton kernel, registered as a PyTorch custom operator.

deformable.py defines the operation.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

_ROW_BLOCK = 32  # rows per Triton program; a row is one (query, head) pair


@triton.jit  # type: ignore[untyped-decorator]
def _sample_kernel(  # type: ignore[no-untyped-def]
    level_ptr,
    map_index_ptr,
    x_ptr,
    y_ptr,
    weight_ptr,
    output_ptr,  # the forward pass writes the output; the backward pass reads its gradient
    grad_level_ptr,
    grad_x_ptr,
    grad_y_ptr,
    grad_weight_ptr,
    row_count,
    height,
    width,
    HEADS: tl.constexpr,
    POINTS: tl.constexpr,
    CHANNELS: tl.constexpr,
    CHANNEL_BLOCK: tl.constexpr,
    ROW_BLOCK: tl.constexpr,
    BACKWARD: tl.constexpr,
):
    row = tl.program_id(0).to(tl.int64) * ROW_BLOCK + tl.arange(0, ROW_BLOCK)
    channel = tl.arange(0, CHANNEL_BLOCK)[None, :]
    row_mask = row < row_count
    output_mask = row_mask[:, None] & (channel < CHANNELS)
    map_start = tl.load(map_index_ptr + row // HEADS, row_mask, 0).to(tl.int64) * height * width
    output_offset = row[:, None] * CHANNELS + channel
    if BACKWARD:
        grad_output = tl.load(output_ptr + output_offset, output_mask, 0).to(tl.float32)
    output = tl.zeros((ROW_BLOCK, CHANNEL_BLOCK), tl.float32)

    for point in range(POINTS):
        point_offset = row * POINTS + point
        x = tl.load(x_ptr + point_offset, row_mask, 0)
        y = tl.load(y_ptr + point_offset, row_mask, 0)
        weight = tl.load(weight_ptr + point_offset, row_mask, 0)
        left, top = tl.floor(x), tl.floor(y)
        grad_x = tl.zeros((ROW_BLOCK,), tl.float32)
        grad_y = tl.zeros((ROW_BLOCK,), tl.float32)
        grad_weight = tl.zeros((ROW_BLOCK,), tl.float32)
        for corner in tl.static_range(4):  # bilinear interpolation
            u, v = left + corner % 2, top + corner // 2
            value_mask = ((u >= 0) & (u < width) & (v >= 0) & (v < height))[:, None] & output_mask
            cell = map_start + v.to(tl.int64) * width + u.to(tl.int64)
            value_offset = (cell * HEADS + row % HEADS)[:, None] * CHANNELS + channel
            value = tl.load(level_ptr + value_offset, value_mask, 0).to(tl.float32)
            x_weight, y_weight = 1 - tl.abs(x - u), 1 - tl.abs(y - v)
            corner_weight = (weight * x_weight * y_weight)[:, None]
            if BACKWARD:
                grad_value = corner_weight * grad_output
                tl.atomic_add(grad_level_ptr + value_offset, grad_value, value_mask, sem="relaxed")
                grad_corner_weight = tl.sum(value * grad_output, axis=1)
                grad_x += grad_corner_weight * y_weight * (2 * (corner % 2) - 1)
                grad_y += grad_corner_weight * x_weight * (2 * (corner // 2) - 1)
                grad_weight += grad_corner_weight * x_weight * y_weight
            else:
                output += corner_weight * value
        if BACKWARD:
            tl.store(grad_x_ptr + point_offset, grad_x * weight, row_mask)
            tl.store(grad_y_ptr + point_offset, grad_y * weight, row_mask)
            tl.store(grad_weight_ptr + point_offset, grad_weight, row_mask)
    if not BACKWARD:
        tl.store(output_ptr + output_offset, output, output_mask)


def _launch_kernel(inputs: list[Tensor], output: Tensor, gradients: list[Tensor] | None) -> None:
    """Run the forward pass, or the backward pass if `gradients` is given."""
    _, height, width, head_count, channel_count = inputs[0].shape
    query_count, _, point_count = inputs[-1].shape
    row_count = query_count * head_count
    with torch.cuda.device_of(output):
        _sample_kernel[(triton.cdiv(row_count, _ROW_BLOCK),)](
            *(tensor.contiguous() for tensor in inputs),
            output,
            *(gradients or [output] * 4),  # placeholders that the forward pass does not access
            row_count,
            height,
            width,
            HEADS=head_count,
            POINTS=point_count,
            CHANNELS=channel_count,
            CHANNEL_BLOCK=triton.next_power_of_2(channel_count),
            ROW_BLOCK=_ROW_BLOCK,
            BACKWARD=gradients is not None,
        )


def _allocate_output(
    level: Tensor, map_index: Tensor, x: Tensor, y: Tensor, weights: Tensor
) -> Tensor:
    return x.new_empty(map_index.shape[0], level.shape[3] * level.shape[4])


def _allocate_gradients(
    grad_output: Tensor, level: Tensor, map_index: Tensor, x: Tensor, y: Tensor, weights: Tensor
) -> list[Tensor]:
    return [x.new_zeros(level.shape), *(x.new_empty(x.shape) for _ in range(3))]


@torch.library.custom_op("georeformer::sample_level", mutates_args=())
def sample_level(level: Tensor, map_index: Tensor, x: Tensor, y: Tensor, weights: Tensor) -> Tensor:
    """Sample one level. `make_multilevel_kernel` in deformable.py lists the arguments."""
    output = _allocate_output(level, map_index, x, y, weights)
    _launch_kernel([level, map_index, x, y, weights], output, None)
    return output


@torch.library.custom_op("georeformer::sample_level_backward", mutates_args=())
def _sample_level_backward(
    grad_output: Tensor, level: Tensor, map_index: Tensor, x: Tensor, y: Tensor, weights: Tensor
) -> list[Tensor]:
    gradients = _allocate_gradients(grad_output, level, map_index, x, y, weights)
    _launch_kernel([level, map_index, x, y, weights], grad_output.contiguous(), gradients)
    return gradients


def _backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor | None, ...]:
    grad_level, *point_gradients = _sample_level_backward(grad_output, *ctx.saved_tensors)
    return grad_level.to(ctx.saved_tensors[0].dtype), None, *point_gradients


def _setup_context(ctx: Any, inputs: tuple[Tensor, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs)


sample_level.register_fake(_allocate_output)
sample_level.register_autograd(_backward, setup_context=_setup_context)
_sample_level_backward.register_fake(_allocate_gradients)
