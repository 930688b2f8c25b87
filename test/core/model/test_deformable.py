import os
import subprocess
import sys
from functools import partial

import pytest
import torch
from torch.nn import functional as F

from georeformer_core.model import deformable
from georeformer_core.model.deformable import (
    FeatureMaps,
    embedding_bag_kernel,
    find_triton_kernel,
    grid_sample_kernel,
    make_multilevel_kernel,
    sample_deformable,
)

CPU_KERNELS = [embedding_bag_kernel, grid_sample_kernel]


def sample_levels(levels, map_index, anchors, offsets, weights, kernel=None):
    maps = FeatureMaps.from_levels(*levels)
    return sample_deformable(maps, map_index, anchors, offsets, weights, kernel)


def sample_reference(levels, map_index, anchors, offsets, weights):
    """Deformable DETR's definition, with a separate copy of the map for each query."""
    output = 0
    for index, level in enumerate(levels):
        grid = 2 * (anchors + offsets[:, :, index] / torch.tensor(level.shape[2:0:-1])) - 1
        maps = level[map_index].permute(0, 3, 4, 1, 2).flatten(0, 1)
        samples = F.grid_sample(maps, grid.flatten(0, 1)[:, None], align_corners=False)[:, :, 0]
        output = output + (samples * weights[:, :, index].flatten(0, 1)[:, None]).sum(dim=-1)
    return output.view(len(map_index), -1)


def make_random_inputs(offset_std):
    """Return inputs with 50 queries, 4 heads, 5 channels, 6 points, and 3 levels of 3 maps."""
    torch.manual_seed(0)
    levels = [torch.randn(3, height, width, 4, 5) for height, width in [(7, 9), (4, 5), (1, 2)]]
    anchors, offsets = torch.rand(50, 1, 6, 2), offset_std * torch.randn(50, 4, 3, 6, 2)
    return levels, torch.randint(3, (50,)), anchors, offsets, torch.rand(50, 4, 3, 6)


def compute_output_and_gradients(sample, offset_std, device="cpu"):
    levels, map_index, *point_tensors = make_random_inputs(offset_std)
    leaves = [tensor.to(device).requires_grad_() for tensor in (*levels, *point_tensors)]
    output = sample(leaves[:3], map_index.to(device), *leaves[3:])
    return [tensor.cpu() for tensor in (output, *torch.autograd.grad(output.sin().sum(), leaves))]


def assert_kernel_matches_reference(kernel, offset_std, device="cpu"):
    actual = compute_output_and_gradients(partial(sample_levels, kernel=kernel), offset_std, device)
    expected = compute_output_and_gradients(sample_reference, offset_std)
    torch.testing.assert_close(actual, expected, atol=5e-4, rtol=1e-4)


@pytest.mark.parametrize("kernel", CPU_KERNELS)
@pytest.mark.parametrize("offset_std", [0.3, 4])
def test_cpu_kernel_matches_the_reference_output_and_gradients(kernel, offset_std):
    assert_kernel_matches_reference(kernel, offset_std)


@torch.no_grad()
def test_chunked_sampling_matches_the_reference(monkeypatch):
    monkeypatch.setattr(deformable, "_CPU_CHUNK_SIZE", 16)
    inputs = make_random_inputs(offset_std=2)
    torch.testing.assert_close(sample_levels(*inputs), sample_reference(*inputs), atol=1e-4, rtol=0)


def assert_triton_kernel_matches_reference():
    from georeformer_core.model.deformable_triton import sample_level

    kernel = make_multilevel_kernel(sample_level)
    assert_kernel_matches_reference(kernel, offset_std=2)

    levels, *other_inputs = make_random_inputs(offset_std=1)
    float16_levels = [level.half() for level in levels]
    expected = sample_reference([level.float() for level in float16_levels], *other_inputs)
    torch.testing.assert_close(sample_levels(float16_levels, *other_inputs, kernel), expected)


def test_interpreted_triton_kernel_matches_the_reference():
    pytest.importorskip("triton")
    # Triton reads TRITON_INTERPRET when a kernel is defined, so this needs a new process.
    code = f"import runpy; runpy.run_path({__file__!r})['assert_triton_kernel_matches_reference']()"
    environment = os.environ | {"TRITON_INTERPRET": "1"}
    subprocess.run([sys.executable, "-c", code], env=environment, check=True)


@pytest.mark.parametrize("capability", [86, 87, 90])
@pytest.mark.parametrize("backward", [False, True])
def test_triton_kernel_compiles_for_the_target_gpus(capability, backward, tmp_path, monkeypatch):
    triton = pytest.importorskip("triton")
    from triton.backends.compiler import GPUTarget

    from georeformer_core.model.deformable_triton import _sample_kernel

    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    constants = {
        "HEADS": 8,
        "POINTS": 8,
        "CHANNELS": 32,
        "CHANNEL_BLOCK": 32,
        "ROW_BLOCK": 32,
        "BACKWARD": backward,
    }
    signature = dict.fromkeys(_sample_kernel.arg_names, "*fp32")
    signature |= {"level_ptr": "*bf16", "map_index_ptr": "*i64"}
    signature |= dict.fromkeys(["row_count", "height", "width"], "i32")
    signature |= dict.fromkeys(constants, "constexpr")
    source = triton.compiler.ASTSource(_sample_kernel, signature, constants)
    compiled = triton.compile(source, target=GPUTarget("cuda", capability, 32))
    assert f"sm_{capability}" in compiled.asm["ptx"]
    assert compiled.asm["cubin"]


@pytest.mark.gpu
@pytest.mark.parametrize("offset_std", [0.3, 4])
def test_gpu_kernel_matches_the_reference_output_and_gradients(offset_std):
    kernel = find_triton_kernel(torch.device("cuda"))
    assert kernel is not None
    assert_kernel_matches_reference(kernel, offset_std, "cuda")


@pytest.mark.parametrize("kernel", CPU_KERNELS)
def test_sampling_interpolates_bilinearly_with_zero_padding(kernel):
    level = torch.tensor([[1.0, 2.0], [3.0, 4.0]]).view(1, 2, 2, 1, 1)
    anchors = torch.full((1, 1, 1, 2), 0.5)
    # The map's center, a point on its right edge next to the last cell, and a point far outside.
    offsets = torch.tensor([[0.0, 0.0], [1.0, 0.5], [1e9, -1e9]]).view(1, 1, 1, 3, 2)
    weights = torch.tensor([1.0, 10.0, 100.0]).view(1, 1, 1, 3)
    output = sample_levels([level], torch.tensor([0]), anchors, offsets, weights, kernel)
    assert output.item() == pytest.approx(2.5 + 10 * 4 / 2, abs=1e-4)


@torch.no_grad()
def test_positions_stay_in_float32_on_bfloat16_maps():
    stripes = (torch.arange(1000) % 2).bfloat16().view(1, 1, 1000, 1, 1)
    anchors = torch.tensor([900.75 / 1000, 0.5]).view(1, 1, 1, 2)
    offsets = torch.zeros(1, 1, 1, 1, 2, dtype=torch.bfloat16)
    output = sample_levels([stripes], torch.tensor([0]), anchors, offsets, torch.ones(1, 1, 1, 1))
    assert output.item() == pytest.approx(0.25, abs=0.01)


def test_nan_offset_affects_only_its_query():
    levels, map_index, anchors, offsets, weights = make_random_inputs(offset_std=1)
    offsets[7] = torch.nan
    is_nan = sample_levels(levels, map_index, anchors, offsets, weights).isnan().any(dim=1)
    assert is_nan.nonzero().flatten().tolist() == [7]
