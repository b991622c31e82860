"""The operator, the networks, prediction and training on a GPU: `pytest -m cuda`."""

import copy

import numpy as np
import pytest
import torch
from support.deform_cases import (
    assert_matches_torchvision,
    compute_output_and_gradients,
    sample_configuration,
)
from support.networks import (
    ARCHITECTURES,
    create_perturbed_model,
    perturb_parameters,
    record_kernel_calls,
)
from support.synthetic import TINY_RECIPE, compute_dice, make_fundus_sample, save_image

import retina_nets
from retina_nets.ops import deform_conv2d, use_backend
from retina_nets.training import Recipe

pytestmark = pytest.mark.cuda


@pytest.fixture(autouse=True, params=["auto", "triton"])
def backend(request):
    with use_backend(request.param), torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield request.param


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 2e-5), (torch.bfloat16, 3e-2)])
def test_operator_matches_torchvision(seed, dtype, tolerance, backend):
    with record_kernel_calls() as names:
        assert_matches_torchvision(
            *sample_configuration(seed, dtype, 20 + 40 * (seed % 2), "cuda"), tolerance
        )
    assert ("deform_conv_triton" in names) == (backend == "triton")


def test_triton_has_no_im2col_buffer():
    shapes = {"input": (1, 32, 256, 256), "offset": (1, 18, 256, 256), "weight": (32, 32, 3, 3)}
    tensors = {
        name: torch.randn(shape).cuda().to(memory_format=torch.channels_last).requires_grad_()
        for name, shape in shapes.items()
    }
    torch.cuda.reset_peak_memory_stats()
    baseline = torch.cuda.memory_allocated()
    with use_backend("triton"):
        compute_output_and_gradients(deform_conv2d, tensors, {"padding": 1})
    assert torch.cuda.max_memory_allocated() - baseline < 6 * tensors["input"].nbytes


@pytest.mark.parametrize("invalid_offset", [float("nan"), float("inf"), -3e9])
def test_invalid_offsets_sample_zero(invalid_offset):
    tensors, geometry = sample_configuration(2, device="cuda")
    selection = torch.rand_like(tensors["offset"]) < 0.3
    results = [
        compute_output_and_gradients(
            deform_conv2d,
            tensors | {"offset": tensors["offset"].masked_fill(selection, value)},
            geometry,
        )
        for value in (invalid_offset, 1000.0)
    ]
    torch.testing.assert_close(*results, rtol=0, atol=1e-3)


@pytest.mark.parametrize("name", ARCHITECTURES)
class TestNetworks:
    def test_output_and_gradients_match_the_cpu(self, name):
        network, x = perturb_parameters(retina_nets.create_model(name)), torch.randn(2, 3, 45, 70)

        def run_network(module):
            output = module(x.to(next(module.parameters())))
            output.square().mean().backward()
            grads = torch.cat([parameter.grad.flatten() for parameter in module.parameters()])
            return output.cpu().double(), grads.cpu()

        output, grads = run_network(copy.deepcopy(network).cuda())
        with use_backend("reference"):
            expected_output, expected_grads = run_network(network.double())
        torch.testing.assert_close(output, expected_output, rtol=0, atol=1e-3)
        assert (grads - expected_grads).norm() < 0.05 * expected_grads.norm()

    @pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
    def test_autocast(self, name, dtype):
        network, x = create_perturbed_model_on_gpu(name), torch.randn(2, 3, 45, 70).cuda()
        with torch.autocast("cuda", dtype):
            output = network(x)
        output.mean().backward()
        assert (output - network(x)).abs().max() < 0.05
        assert all(parameter.grad.isfinite().all() for parameter in network.parameters())

    def test_traces_as_one_graph(self, name):
        network, x = create_perturbed_model_on_gpu(name), torch.randn(2, 3, 45, 70).cuda()
        torch.compiler.reset()
        compiled = torch.compile(network, fullgraph=True, backend="eager")
        torch.testing.assert_close(compiled(x), network(x), rtol=0, atol=1e-4)


def create_perturbed_model_on_gpu(name):
    with use_backend("reference"):
        return create_perturbed_model(name).cuda()


@pytest.mark.parametrize("name", ["dunet", "ma_dunet", "dt_net"])
def test_predict_matches_the_cpu(name, photo):
    model = retina_nets.create_model(name, pretrained=True)
    with use_backend("reference"):
        expected = retina_nets.predict(model, photo)
    actual = retina_nets.predict(model.cuda(), photo)
    np.testing.assert_allclose(actual.probability, expected.probability, atol=0.02)


def test_directory_matches_single_photos(photo, tmp_path):
    model = retina_nets.create_model("dt_net", pretrained=True).cuda()
    for index in range(6):
        save_image(tmp_path / "input" / f"{index}.png", np.asarray(photo) // (1 + index % 3))
    for result in retina_nets.predict_files(model, tmp_path / "input", tmp_path / "output"):
        expected = retina_nets.predict(model, result.photo).vessel_density
        assert result.vessel_density == pytest.approx(expected, abs=1e-4)


def test_weights_trained_on_a_gpu_work_on_the_cpu(dataset, tmp_path):
    recipe = Recipe().replace(**TINY_RECIPE | {"steps_per_epoch": 30})
    trained = retina_nets.train("dt_net", dataset, tmp_path, recipe, workers=2, progress=False)
    assert next(trained.parameters()).is_cuda
    photo, label, _ = make_fundus_sample(100)
    with use_backend("reference"):
        mask = retina_nets.predict(retina_nets.create_model(tmp_path), photo).mask
    assert compute_dice(mask, label) > 0.8
