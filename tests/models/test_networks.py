"""One contract for every registered network, and each paper's switches."""

import copy
import itertools
import pickle

import numpy as np
import onnx
import pytest
import torch
import torchinfo
from onnx.reference import ReferenceEvaluator
from support.networks import (
    ARCHITECTURES,
    SHALLOW_ARGUMENTS,
    create_perturbed_model,
    perturb_parameters,
)
from torch import nn

import retina_nets
from retina_nets import GCT, MAFB, MHSA, AMSConv, DeformConv, DualInputMHSA

SIZES = (1, 3, 64, 80), (2, 3, 71, 37)


def assert_close(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=1e-3)


def count_modules(network, layer_type):
    return sum(type(module) is layer_type for module in network.modules())


@pytest.mark.parametrize("name", ARCHITECTURES)
class TestContract:
    @pytest.mark.parametrize("size", [(1, 1), (5, 130), (67, 33)])
    def test_any_size_channels_and_classes(self, name, size):
        network = retina_nets.create_model(name, in_channels=2, classes=3).eval()
        output = network(torch.randn(2, 2, *size))
        assert output.shape == (2, 3, *size)
        assert output.is_contiguous()

    def test_float32_gradients_match_float64(self, name):
        network, x = perturb_parameters(retina_nets.create_model(name)), torch.randn(2, 3, 45, 70)
        results = []
        for module in (network, copy.deepcopy(network).double()):
            module(x.to(next(module.parameters()))).square().mean().backward()
            results.append(torch.cat([p.grad.flatten() for p in module.parameters()]))
        assert (results[0] - results[1]).norm() < 0.05 * results[1].norm()

    @pytest.mark.parametrize("level_count", [1, 2, 3, 6, 8])
    def test_any_number_of_widths(self, name, level_count):
        network = retina_nets.create_model(name, widths=[8] * level_count)
        network(torch.randn(SIZES[1])).sum().backward()
        assert all(p.grad is not None for p in network.parameters())

    def test_copy_pickle_and_channels_last(self, name):
        network, x = create_perturbed_model(name), torch.randn(SIZES[1])
        expected = network(x)
        for model_copy in (copy.deepcopy(network), pickle.loads(pickle.dumps(network))):
            assert model_copy.config == network.config
            assert torch.equal(model_copy(x), expected)
            assert torch.equal(model_copy.to(memory_format=torch.channels_last)(x), expected)

    @pytest.mark.slow
    def test_compile(self, name):
        network = create_perturbed_model(name, **SHALLOW_ARGUMENTS)
        torch.compiler.reset()
        compiled = torch.compile(network, fullgraph=True)
        with torch.no_grad():
            for x in map(torch.randn, SIZES):
                assert_close(compiled(x), network(x))

    @pytest.mark.slow
    def test_compiled_training(self, name):
        network, x = (
            create_perturbed_model(name, **SHALLOW_ARGUMENTS).train(),
            torch.randn(SIZES[1]),
        )
        model_copy = copy.deepcopy(network)
        torch.compiler.reset()
        torch.compile(model_copy, fullgraph=True, backend="aot_eager")(x).square().mean().backward()
        network(x).square().mean().backward()
        assert_close(model_copy.state_dict(), network.state_dict())
        assert_close(
            [p.grad for p in model_copy.parameters()], [p.grad for p in network.parameters()]
        )

    @pytest.mark.slow
    def test_torch_export(self, name):
        network = create_perturbed_model(name)
        for x in map(torch.randn, SIZES):
            program = torch.export.export(network, (x,))
            assert "ops.retina_nets" not in program.graph_module.code
            assert_close(program.module()(x), network(x))

    @pytest.mark.slow
    def test_onnx(self, name, tmp_path):
        network = create_perturbed_model(name, **SHALLOW_ARGUMENTS)
        retina_nets.export_onnx(network, tmp_path / "net.onnx")
        exported = onnx.load(tmp_path / "net.onnx")
        onnx.checker.check_model(exported)
        assert {node.domain for node in exported.graph.node} == {""}
        assert "log_contrast" in {p.key: p.value for p in exported.metadata_props}["preprocessing"]
        assert '["vessel"]' in {p.value for p in exported.metadata_props}
        assert b"site-packages" not in (tmp_path / "net.onnx").read_bytes()
        for x in map(torch.randn, [(1, 3, 16, 32), (2, 3, 67, 7)]):
            (logits,) = ReferenceEvaluator(exported).run(None, {"image": x.numpy()})
            np.testing.assert_allclose(logits, network(x).detach(), atol=1e-3)

    def test_distributed_data_parallel(self, name, tmp_path):
        store = torch.distributed.FileStore(str(tmp_path / "store"), 1)
        torch.distributed.init_process_group("gloo", store=store, rank=0, world_size=1)
        try:
            network = nn.parallel.DistributedDataParallel(retina_nets.create_model(name))
            for _ in range(2):  # The second pass raises if the first left a parameter unused.
                network(torch.randn(SIZES[1])).mean().backward()
        finally:
            torch.distributed.destroy_process_group()
        assert all(p.grad is not None for p in network.parameters())


@pytest.mark.parametrize(
    ("ams", "gct", "fusion"),
    list(itertools.product([False, True], [False, True], [None, "mfb", "mafb"])),
)
def test_ma_dunet_switches(ams, gct, fusion):
    network = retina_nets.MADUNet(ams=ams, gct=gct, fusion=fusion)
    assert [m.dilation for m in network.modules() if type(m) is AMSConv] == [1, 1, 3, 5] * ams
    assert count_modules(network, MAFB) == (3 if fusion else 0)
    assert count_modules(network, GCT) == gct + 9 * (fusion == "mafb")
    assert count_modules(network, DeformConv) == 8
    network(torch.randn(2, 3, 20, 20)).sum().backward()
    assert all(p.grad is not None for p in network.parameters())


@pytest.mark.parametrize("switches", list(itertools.product([False, True], repeat=3)))
def test_dt_net_switches(switches):
    multiscale, encoder, decoder = switches
    network = retina_nets.DTNet(
        multiscale=multiscale, hybrid_encoder=encoder, attention_decoder=decoder
    )
    assert (count_modules(network, MHSA), count_modules(network, DualInputMHSA)) == (
        4 * encoder,
        3 * decoder,
    )
    weights, outputs = zip(*network.supervised_outputs(torch.randn(2, 3, 20, 21)), strict=True)
    assert weights == pytest.approx([0.6, 0.1, 0.1, 0.1, 0.1] if multiscale else [1])
    torch.stack(outputs).sum().backward()
    assert all(p.grad is not None for p in network.parameters())
    if multiscale:
        assert_close(outputs[0], torch.stack(outputs[1:]).mean(0))


@pytest.mark.parametrize("name", ["ma_dunet", "dt_net"])
def test_global_window_makes_distant_pixels_interact(name):
    x = torch.randn(1, 3, 16, 512, requires_grad=True)
    for window, is_connected in ((64, False), (None, True)):
        network = create_perturbed_model(name, window=window, **SHALLOW_ARGUMENTS)
        (grad,) = torch.autograd.grad(network(x)[..., :8].sum(), x)
        assert bool(grad[..., -64:].abs().max() > 1e-9) == is_connected


@pytest.mark.slow
def test_onnx_omits_the_fovea_network_and_grad_checkpointing(tmp_path):
    network = create_perturbed_model("dt_net", widths=[4], fovea_network=True)
    network.set_grad_checkpointing()
    retina_nets.export_onnx(network, tmp_path / "net.onnx")
    exported, x = onnx.load(tmp_path / "net.onnx"), torch.randn(1, 3, 9, 7)
    assert not any("fovea" in tensor.name for tensor in exported.graph.initializer)
    (logits,) = ReferenceEvaluator(exported).run(None, {"image": x.numpy()})
    np.testing.assert_allclose(logits, network(x).detach(), atol=1e-3)


def test_torchinfo_sees_every_parameter():
    network = retina_nets.create_model("dt_net")
    summary = torchinfo.summary(network, (1, 3, 64, 64), verbose=0)
    assert summary.total_params == sum(p.numel() for p in network.parameters())
    assert summary.total_mult_adds > 10**7


def test_grad_cam_on_a_convolution(model, photo):
    network, features = copy.deepcopy(model), []
    network.encoder[2].plain.conv.register_forward_hook(lambda *call: features.append(call[2]))
    image = retina_nets.preprocess(network, photo).image[None, :, 200:328, 100:228]
    (grad,) = torch.autograd.grad(network(image).sigmoid().sum(), features)
    heat_map = (grad.mean((2, 3), keepdim=True) * features[0]).sum(1).relu()
    assert heat_map.shape == (1, 32, 32)
    assert heat_map.std() > 0
