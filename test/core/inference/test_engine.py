"""Compilation, CUDA graphs and GPU preprocessing match the eager CPU path.

`make gpu-check` runs the tests in this file that are marked `gpu`.
"""

import gc
import weakref
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode

from georeformer_core import InputError, Lens, Pose, Rig
from georeformer_core.inference.device_preprocessing import DevicePreprocessor
from georeformer_core.inference.output_decoding import Detections, decode_output
from georeformer_core.inference.preprocessing import Preprocessor
from georeformer_core.model.config import LANESEGNET, ModelConfig
from georeformer_core.model.deformable import make_multilevel_kernel, set_sampling_kernel
from georeformer_core.model.network import ENCODER_CLASSES, make_dummy_input
from georeformer_core.utils.images import encode_image
from support.examples import (
    collect_points,
    make_noise_images,
    make_random_network,
    make_small_rig,
    make_tiny_config,
    make_tiny_predictor,
)

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]
PIXEL_STD = 58  # converts normalized pixel values to a scale of 0 to 255


def predict_points(predictor, rig, seed=0):
    return collect_points(predictor(make_noise_images(rig, seed), rig))


def assert_real_frame_uses_compiled_code(predictor, monkeypatch):
    set_stance = torch.compiler.set_stance
    with monkeypatch.context() as patch:  # raise an error instead of falling back to eager mode
        patch.setattr(torch.compiler, "set_stance", lambda _: set_stance("fail_on_recompile"))
        predict_points(predictor, make_small_rig(2))


def assert_new_rigs_match_eager_mode_without_recompiling(predictor):
    eager_predictor, statistics = make_tiny_predictor(), torch._dynamo.utils.counters["stats"]
    graph_count = statistics["unique_graphs"]
    three_camera_rig = make_small_rig(1).select_cameras(make_small_rig(1).names[:3])
    rigs = make_small_rig(0), make_small_rig(1), three_camera_rig, make_small_rig(0)
    for seed, rig in enumerate(rigs):
        expected = predict_points(eager_predictor, rig, seed)
        np.testing.assert_allclose(predict_points(predictor, rig, seed), expected, atol=5e-3)
    assert statistics["unique_graphs"] == graph_count


def assert_next_compilation_hits_the_disk_cache():
    torch.compiler.reset()  # clears the in-memory caches, as in a new process
    counters = torch._dynamo.utils.counters["inductor"]
    counters.clear()
    make_tiny_predictor(compile=True).prepare(7)
    assert (counters["fxgraph_cache_hit"], counters["fxgraph_cache_miss"]) == (1, 0)


@pytest.mark.parametrize("device", DEVICES)
def test_model_is_compiled_only_once(device, monkeypatch):
    # These checks share one test because each would otherwise need its own slow compilation.
    predictor = make_tiny_predictor(device=device, compile=True)
    predictor.prepare(7)
    assert predictor.compiled
    assert_real_frame_uses_compiled_code(predictor, monkeypatch)
    assert_new_rigs_match_eager_mode_without_recompiling(predictor)

    if device == "cpu":
        parameter = weakref.ref(next(predictor._engine._network.encoder.layers.parameters()))
        del predictor
        gc.collect()
        assert parameter() is None, "the compiler's caches must not keep the weights alive"
        assert_next_compilation_hits_the_disk_cache()


def test_failed_compilation_falls_back_to_eager_mode(monkeypatch, caplog):
    def raise_compiler_error(*_, **__):
        raise RuntimeError("no C++ compiler")

    monkeypatch.setattr(torch, "compile", lambda *_, **__: raise_compiler_error)
    predictor, rig = make_tiny_predictor(compile=True), make_small_rig()
    expected = predict_points(make_tiny_predictor(), rig)
    np.testing.assert_array_equal(predict_points(predictor, rig), expected)
    assert not predictor.compiled
    assert "no C++ compiler" in caplog.text


@pytest.mark.parametrize("encoder", ENCODER_CLASSES)
def test_network_with_the_triton_kernel_is_one_graph_without_host_synchronization(encoder):
    deformable_triton = pytest.importorskip("georeformer_core.model.deformable_triton")
    config = make_tiny_config(encoder)
    network, inputs = make_random_network(config), make_dummy_input(config, 7)
    set_sampling_kernel(network, make_multilevel_kernel(deformable_triton.sample_level))

    # Fake tensors have no values, so reading one on the host raises an error.
    with FakeTensorMode(allow_non_fake_inputs=True), torch.no_grad():
        assert decode_output(network(inputs.map(torch.clone))).pack().shape == (12, 2 + 90 + 6 + 12)
    with torch.no_grad():
        program = torch.export.export(network, (inputs,), strict=True)
    graphs = [module.graph for module in program.graph_module.modules() if hasattr(module, "graph")]
    operators = {str(node.target) for graph in graphs for node in graph.nodes}
    assert "georeformer.sample_level.default" in operators
    synchronizing_operators = [
        name for name in operators if "item" in name.replace("getitem", "") or "nonzero" in name
    ]
    assert synchronizing_operators == []


def test_detections_pack_and_unpack_losslessly():
    detections = Detections(
        torch.rand(5, 2), torch.rand(5, 3, 10, 3), torch.rand(5, 2, 3), torch.rand(5, 5)
    )
    torch.testing.assert_close(Detections.unpack(detections.pack()), detections, atol=0, rtol=0)


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("precision", "max_mean_error_m"), [("float32", 0.002), ("auto", 0.2), ("float16", 0.2)]
)
@pytest.mark.parametrize("encoder", ENCODER_CLASSES)
def test_cuda_graphs_match_the_cpu_on_consecutive_frames(encoder, precision, max_mean_error_m):
    gpu_predictor = make_tiny_predictor(encoder, device="cuda", precision=precision)
    cpu_predictor, rig = make_tiny_predictor(encoder), make_small_rig()
    for seed in range(3):
        expected = predict_points(cpu_predictor, rig, seed)
        assert np.abs(predict_points(gpu_predictor, rig, seed) - expected).mean() < max_mean_error_m


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.filterwarnings("error:JPEGs are decoded on the CPU")
@pytest.mark.parametrize("case", ["lanesegnet", "demo", "distorted"])
def test_device_preprocessing_matches_the_cpu_on_jpegs(frame, demo_predictor, device, case):
    images, rig = frame.read_cameras(["ring_front_center", "ring_side_left"])
    if case == "distorted":
        lens = Lens("plumb_bob", (-0.2, 0, 0, 0, 0))
        rig = Rig(tuple(replace(camera, lens=lens) for camera in rig.cameras))
    preprocessor = Preprocessor(demo_predictor.config if case == "demo" else LANESEGNET, rig)
    pose = Pose.planar(0, 0, 1)
    actual = DevicePreprocessor(preprocessor, torch.device(device))(images, pose)
    expected = preprocessor(images, pose)
    torch.testing.assert_close(actual.tensors[1:], expected.tensors[1:], check_device=False)
    pixel_error = (actual.images.cpu() - expected.images).abs() * PIXEL_STD
    assert pixel_error.mean() < (0.01 if (device, case) == ("cpu", "lanesegnet") else 1)


def test_device_preprocessing_matches_the_cpu_when_height_grows_and_width_shrinks():
    image_config = {"height_px": 128, "width_px": 40, "crop": "road"}
    config = ModelConfig(**make_tiny_config().model_dump() | {"images": image_config})
    rig = make_small_rig()
    preprocessor, images = Preprocessor(config, rig), make_noise_images(rig)
    actual = DevicePreprocessor(preprocessor, torch.device("cpu"))(images)
    assert (actual.images - preprocessor(images).images).abs().max() * PIXEL_STD < 1.5


@pytest.mark.parametrize("device", DEVICES)
def test_device_preprocessing_accepts_arrays_and_png(device):
    rig = make_small_rig()
    preprocessor, arrays = Preprocessor(make_tiny_config(), rig), make_noise_images(rig)
    images = arrays | {"ring_front_left": encode_image(arrays["ring_front_left"], "PNG")}
    actual = DevicePreprocessor(preprocessor, torch.device(device))(images)
    torch.testing.assert_close(actual.images.cpu(), preprocessor(arrays).images, atol=0.01, rtol=0)


@pytest.mark.parametrize("device", DEVICES)
def test_device_preprocessing_names_the_camera_of_a_truncated_jpeg(device):
    rig = make_small_rig()
    preprocessor = DevicePreprocessor(Preprocessor(make_tiny_config(), rig), torch.device(device))
    images = make_noise_images(rig)
    images["ring_rear_left"] = encode_image(images["ring_rear_left"])[:3000]
    with pytest.raises(InputError, match=r"ring_rear_left: .*damaged"):
        preprocessor(images)
