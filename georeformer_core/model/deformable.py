"""Multi-scale deformable attention sampling (Deformable DETR), and its kernels.

BEV self-attention, spatial cross-attention and Lane Attention all call `sample_deformable`. Three
interchangeable kernels implement it:

- `embedding_bag_kernel` is the default, and the fastest on a CPU.
- `grid_sample_kernel` uses only standard operators, for the ONNX export and as a baseline.
- `find_triton_kernel` returns the CUDA kernel of deformable_triton.py.
"""

import logging
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

_CPU_CHUNK_SIZE = 1024  # queries whose intermediate tensors fit in the CPU cache


class FeatureMaps(NamedTuple):
    """Multi-level feature maps, flattened into one tensor that a kernel indexes without copying."""

    values: Tensor  # (cells, ...) ordered by level, map, row and column
    shapes: tuple[tuple[int, ...], ...]  # (map count, height, width) of each level

    @classmethod
    def from_levels(cls, *levels: Tensor) -> "FeatureMaps":
        """Flatten and concatenate levels of shape (maps, height, width, ...)."""
        flattened = [level.flatten(0, 2) for level in levels]
        values = torch.cat(flattened) if len(flattened) > 1 else flattened[0]
        return cls(values, tuple(tuple(level.shape[:3]) for level in levels))

    @property
    def cell_counts(self) -> list[int]:
        """The number of rows of `values` that each level occupies."""
        return [map_count * height * width for map_count, height, width in self.shapes]


# kernel(maps, map_index, x, y, weights) -> (queries, heads * channels).
# x, y and weights are (queries, heads, levels * points). x and y are in cells of their level, with
# cell centers at integers, and range from -1 to the level's size.
Kernel = Callable[[FeatureMaps, Tensor, Tensor, Tensor, Tensor], Tensor]


def sample_deformable(
    maps: FeatureMaps,
    map_index: Tensor,
    anchors: Tensor,
    offsets: Tensor,
    weights: Tensor,
    kernel: Kernel | None = None,
) -> Tensor:
    """Compute a weighted sum of bilinear samples for each query and head, with zero padding.

    Sampling positions are float32 regardless of the dtype of the maps.

    Args:
        maps: Feature maps with values of shape (cells, heads, channels).
        map_index: (queries,) index of the map that each query samples, the same on every level.
        anchors: (queries, heads or 1, points or 1, 2) reference points: x and y, from 0 to 1
            across the map.
        offsets: (queries, heads, levels, points, 2) x and y offsets, in cells of their level.
        weights: (queries, heads, levels, points) attention weights.
        kernel: The implementation. The default is `embedding_bag_kernel`.

    Returns:
        (queries, heads * channels) features.
    """
    is_eager_cpu = map_index.is_cpu and kernel is None and not torch.compiler.is_compiling()
    if is_eager_cpu and not torch.is_grad_enabled() and len(map_index) > _CPU_CHUNK_SIZE:
        chunks = (
            tensor.split(_CPU_CHUNK_SIZE) for tensor in (map_index, anchors, offsets, weights)
        )
        return torch.cat([sample_deformable(maps, *chunk) for chunk in zip(*chunks, strict=True)])

    # The points of all levels share the innermost dimension, which makes it long enough for SIMD.
    def compute_positions(axis: int, level_sizes: Sequence[int]) -> Tensor:
        anchor = anchors[..., axis].expand(-1, -1, weights.shape[-1])
        anchor_positions = torch.cat([anchor * size - 0.5 for size in level_sizes], dim=-1)
        positions = anchor_positions + offsets[..., axis].flatten(2)
        return positions.clamp(min=-1).clamp(max=_repeat_per_point(level_sizes, positions).float())

    x = compute_positions(0, [width for _, _, width in maps.shapes])
    y = compute_positions(1, [height for _, height, _ in maps.shapes])
    return (kernel or embedding_bag_kernel)(maps, map_index, x, y, weights.flatten(2))


class DeformableSampler(nn.Module):
    """Calls `sample_deformable` with the kernel that `set_sampling_kernel` assigned."""

    def __init__(self) -> None:
        super().__init__()
        self.kernel: Kernel | None = None

    def forward(
        self,
        maps: FeatureMaps,
        map_index: Tensor,
        anchors: Tensor,
        offsets: Tensor,
        weights: Tensor,
    ) -> Tensor:
        return sample_deformable(maps, map_index, anchors, offsets, weights, self.kernel)


def set_sampling_kernel(network: nn.Module, kernel: Kernel | None) -> None:
    """Set the kernel of every deformable attention in `network`. None selects the default."""
    for module in network.modules():
        if isinstance(module, DeformableSampler):
            module.kernel = kernel


class SamplingPattern(nn.Module):
    """Predicts each query's sampling offsets and attention weight logits.

    Args:
        width: The query width.
        initial_offsets: (heads, levels, points, 2) offsets of the untrained module, in cells.
    """

    def __init__(self, width: int, initial_offsets: Tensor) -> None:
        super().__init__()
        self.shape = initial_offsets.shape[:-1]
        self.offsets = nn.Linear(width, initial_offsets.numel())
        self.weights = nn.Linear(width, initial_offsets.numel() // 2)
        for parameter in self.offsets.weight, self.weights.weight, self.weights.bias:
            nn.init.zeros_(parameter)
        self.offsets.bias = nn.Parameter(initial_offsets.flatten().clone())

    def forward(self, queries: Tensor) -> tuple[Tensor, Tensor]:
        """Predict the pattern of `queries` (..., width), whose leading dimensions are flattened.

        Returns:
            Offsets (queries, heads, levels, points, 2) and logits (queries, heads, levels, points).
        """
        # Permuting the parameters stores all x offsets of a query before its y offsets, so that
        # each coordinate is contiguous for SIMD.
        weight, bias = (
            parameter.unflatten(0, (-1, 2)).transpose(0, 1).flatten(0, 1)
            for parameter in (self.offsets.weight, self.offsets.bias)
        )
        offsets = F.linear(queries, weight, bias).view(-1, 2, *self.shape).movedim(1, -1)
        return offsets, self.weights(queries).view(-1, *self.shape).float()


def make_radial_offsets(step_count: int) -> Tensor:
    """Return (8, step_count, 2) offsets of 1, 2, ... cells in eight directions 45 degrees apart."""
    angles = torch.arange(8) * (math.pi / 4)
    directions = torch.stack([angles.cos(), angles.sin()], dim=-1)
    directions = directions / directions.abs().amax(dim=-1, keepdim=True)
    return directions[:, None] * torch.arange(1, step_count + 1)[:, None]


def embedding_bag_kernel(
    maps: FeatureMaps, map_index: Tensor, x: Tensor, y: Tensor, weights: Tensor
) -> Tensor:
    """A `Kernel` that gathers, weights and sums in one pass, without materializing the samples.

    The maps form an embedding table with one row per cell and head. Each query head is one bag,
    which contains the four bilinear corners of each of its points.
    """
    _, head_count, channel_count = maps.values.shape
    table = maps.values.flatten(0, 1)
    if torch.is_grad_enabled():
        table = table.float()  # each row accumulates many small gradients
    level_starts = [sum(maps.cell_counts[:level]) for level in range(len(maps.shapes))]
    level_start = _repeat_per_point(level_starts, x)
    height = _repeat_per_point([shape[1] for shape in maps.shapes], x)
    width = _repeat_per_point([shape[2] for shape in maps.shapes], x)
    column, left_weight, right_weight = _compute_linear_weights(x, width)
    row, top_weight, bottom_weight = _compute_linear_weights(y, height)

    head = torch.arange(head_count, dtype=torch.int32, device=map_index.device)[:, None]
    top_left_cell = (map_index.int()[:, None, None] * height + row) * width + column + level_start
    top_left_index = top_left_cell * head_count + head
    # A corner outside its map has zero weight, so its index only has to be within the table.
    corner_steps = 0, head_count, width * head_count, (width + 1) * head_count
    corner_indices = [(top_left_index + step).clamp_(0, len(table) - 1) for step in corner_steps]
    indices = torch.cat(corner_indices, dim=-1).flatten(0, 1)
    corner_weights = [
        (row_weight * column_weight).to(table.dtype)
        for row_weight in (weights * top_weight, weights * bottom_weight)
        for column_weight in (left_weight, right_weight)
    ]
    sample_weights = torch.cat(corner_weights, dim=-1).flatten(0, 1)

    output = F.embedding_bag(indices, table.detach(), per_sample_weights=sample_weights, mode="sum")
    if table.requires_grad:
        output = _TableGradient.apply(output, table, indices, sample_weights.detach())
    return output.view(-1, head_count * channel_count)


def _repeat_per_point(level_values: Sequence[int], positions: Tensor) -> Tensor:
    """Repeat each level's value once per point, to broadcast against `positions`."""
    shape = (positions.shape[-1] // len(level_values),)
    return torch.cat(
        [positions.new_full(shape, value, dtype=torch.int32) for value in level_values]
    )


def _compute_linear_weights(position: Tensor, size: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return floor(position), and the interpolation weights of that cell and of the next one."""
    index = position.detach().floor()
    fraction = position - index
    in_bounds = (index >= 0) & (index < size)
    return index.int(), (1 - fraction) * in_bounds, fraction * (index < size - 1)


class _TableGradient(torch.autograd.Function):
    """Computes the table's gradient with a second `embedding_bag`, much faster than autograd."""

    @staticmethod
    def forward(
        ctx: Any, output: Tensor, table: Tensor, indices: Tensor, sample_weights: Tensor
    ) -> Tensor:
        ctx.save_for_backward(indices, sample_weights)
        ctx.row_count = table.shape[0]
        return output.clone()

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor | None, ...]:
        # The transposed operation: each table row is a bag of the outputs that sampled it.
        indices, sample_weights = ctx.saved_tensors
        sorted_rows, order = indices.flatten().sort(stable=True)
        all_rows = torch.arange(ctx.row_count, dtype=sorted_rows.dtype, device=sorted_rows.device)
        bag_offsets = torch.searchsorted(sorted_rows, all_rows, out_int32=True)
        order = order.int()
        grad_table = F.embedding_bag(
            order.div(indices.shape[1], rounding_mode="trunc"),
            grad_output.contiguous(),
            bag_offsets,
            per_sample_weights=sample_weights.flatten().index_select(0, order),
            mode="sum",
        )
        return grad_output, grad_table, None, None


def make_multilevel_kernel(sample_level: Callable[..., Tensor]) -> Kernel:
    """Build a `Kernel` that sums the results of `sample_level` over the levels.

    Args:
        sample_level: A function of one level (maps, height, width, heads, channels), `map_index`,
            and that level's x, y and weights, each (queries, heads, points).
    """

    def kernel(maps: FeatureMaps, map_index: Tensor, *point_tensors: Tensor) -> Tensor:
        levels = [
            values.unflatten(0, shape)
            for values, shape in zip(maps.values.split(maps.cell_counts), maps.shapes, strict=True)
        ]
        chunks = [tensor.chunk(len(levels), dim=-1) for tensor in point_tensors]
        first_output, *other_outputs = (
            sample_level(level, map_index, *level_points)
            for level, *level_points in zip(levels, *chunks, strict=True)
        )
        return sum(other_outputs, first_output)

    return kernel


@make_multilevel_kernel
def grid_sample_kernel(
    level: Tensor, map_index: Tensor, x: Tensor, y: Tensor, weights: Tensor
) -> Tensor:
    """A `Kernel` on `F.grid_sample`, which materializes every sample before summing."""
    map_count, height, width, _, _ = level.shape
    # Each head's maps are stacked vertically, separated by one row of zeros.
    stacked = F.pad(level.permute(3, 4, 0, 1, 2), (0, 0, 0, 1)).flatten(2, 3).float()
    stacked_height = map_count * (height + 1)
    y = y + map_index[:, None, None] * (height + 1)
    grid = torch.stack([(2 * x + 1) / width, (2 * y + 1) / stacked_height], dim=-1) - 1
    samples = F.grid_sample(stacked, grid.transpose(0, 1), align_corners=False)
    return (samples * weights.transpose(0, 1)[:, None]).sum(dim=-1).flatten(0, 1).T


def find_triton_kernel(device: torch.device) -> Kernel | None:
    """Return the Triton kernel if it runs on `device`, which requires CUDA and a C compiler."""
    if device.type != "cuda":
        return None
    try:
        from georeformer_core.model.deformable_triton import sample_level

        level = torch.zeros(1, 2, 2, 2, 2, device=device)
        map_index = torch.zeros(1, dtype=torch.int64, device=device)
        zeros = torch.zeros(1, 2, 2, device=device)
        sample_level(level, map_index, zeros, zeros, zeros)
    except Exception as error:  # Triton re-raises the errors of its compiler and of the driver
        logging.getLogger(__name__).warning(
            "The Triton kernel cannot run on %s (%s). Using the slower embedding_bag kernel.",
            device,
            error,
        )
        return None
    return make_multilevel_kernel(sample_level)
