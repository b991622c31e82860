"""The `nn.Module` contract, for every layer and network."""

import copy
from functools import partial

import pytest
import torch
import torchvision
from support.networks import ARCHITECTURES, SHALLOW_ARGUMENTS, perturb_parameters
from torch import nn
from torch.nn.utils import parametrizations, prune
from torch.utils.flop_counter import FlopCounterMode
from torchvision.models.feature_extraction import create_feature_extractor

import retina_nets
from retina_nets import RetinaNetsError
from retina_nets.layers import (
    GCT,
    MAFB,
    MHSA,
    AMSConv,
    ConvBlock,
    DeformConv,
    DualInputMHSA,
    ModulatedDeformConv,
    fuse_conv_blocks,
)
from retina_nets.ops import use_backend

SHAPE = 2, 8, 9, 11
LAYERS = {
    "AMSConv": (partial(AMSConv, 8, 2), [SHAPE]),
    "ConvBlock": (partial(ConvBlock, 12, 8), [SHAPE, (2, 4, 9, 11)]),
    "GCT": (partial(GCT, 8, window=4), [SHAPE]),
    "MAFB": (partial(MAFB, 8, 4), [SHAPE, (2, 4, 9, 11)]),
    "DeformConv": (partial(DeformConv, 8, 8), [SHAPE]),
    "ModulatedDeformConv": (partial(ModulatedDeformConv, 8, 8), [SHAPE]),
    "MHSA": (partial(MHSA, 8), [SHAPE]),
    "DualInputMHSA": (partial(DualInputMHSA, 8, 4, window=2), [SHAPE, (2, 4, 5, 3)]),
}
NETWORKS = {
    name: (partial(retina_nets.create_model, name, **SHALLOW_ARGUMENTS), [(2, 3, 18, 21)])
    for name in ARCHITECTURES
}
CONTAINERS = nn.ModuleList, nn.ParameterList
assert_close = partial(torch.testing.assert_close, rtol=1e-4, atol=1e-4)


@pytest.fixture
def case(name):
    create_module, shapes = (LAYERS | NETWORKS)[name]
    module, inputs = perturb_parameters(create_module(), 0.5), list(map(torch.randn, shapes))
    module(*inputs)
    return module.eval(), inputs


def list_called_modules(module):
    return [child for child in module.modules() if not isinstance(child, CONTAINERS)]


def list_convolutions(module):
    return [
        (n, m) for n, m in module.named_modules() if n and isinstance(m, nn.Conv2d | DeformConv)
    ]


def assert_plain_and_fused_equal(module, inputs, expected):
    assert_close(module(*inputs), expected)
    assert_close(fuse_conv_blocks(module)(*inputs), expected)


@pytest.mark.parametrize("name", LAYERS | NETWORKS)
class TestEveryModule:
    @pytest.mark.parametrize("mode", ["train", "eval", "fused"])
    def test_hooks_fire_and_no_output_is_modified(self, case, mode):
        (module, inputs), outputs = case, {}
        for child in list_called_modules(module.train(mode == "train")):
            child.register_forward_hook(lambda m, _, y: outputs.update({m: (y, y.clone())}))
        with torch.set_grad_enabled(mode == "train"):
            (fuse_conv_blocks(module) if mode == "fused" else module)(*inputs)
        assert set(outputs) == set(list_called_modules(module))
        assert all(torch.equal(*pair) for pair in outputs.values())

    def test_backward_hooks_fire(self, case):
        (module, inputs), called = case, set()
        for child in list_called_modules(module):
            child.register_full_backward_hook(lambda m, *_: called.add(m))
        module(*(x.requires_grad_() for x in inputs)).sum().backward()
        assert called == set(list_called_modules(module))

    @pytest.mark.parametrize("method", ["prune", "parametrize"])
    def test_reparametrized_weights_are_used(self, case, method):
        module, inputs = case
        baked = copy.deepcopy(module)
        for path, conv in list_convolutions(module):
            if method == "prune":
                prune.l1_unstructured(conv, "weight", 0.5)
                conv.weight_orig.data.mul_(0.9)  # The attribute `weight` is now stale.
                weight = conv.weight_orig * conv.weight_mask
            else:
                weight = parametrizations.spectral_norm(conv).eval().weight
            baked.get_submodule(path).weight.data.copy_(weight)
        assert_plain_and_fused_equal(module, inputs, baked(*inputs))

    def test_replaced_convolutions_are_used(self, case):
        module, inputs = case
        scaled = copy.deepcopy(module)
        for path, conv in reversed(list_convolutions(module)):
            module.set_submodule(path, nn.Sequential(conv, nn.Hardtanh(-0.5, 0.5)))
            scaled.get_submodule(path).register_forward_hook(lambda *call: call[2].clamp(-0.5, 0.5))
        assert_plain_and_fused_equal(module, inputs, scaled(*inputs))

    def test_func_transforms_match_autograd(self, case):
        module, (x, *others) = case

        def compute_loss(x):
            return module(x, *others).sin().sum()

        (expected,) = torch.autograd.grad(compute_loss(x.requires_grad_()), x)
        x, tangent = x.detach(), torch.randn_like(x)
        assert_close(torch.func.grad(compute_loss)(x), expected, atol=1e-3)
        derivative = torch.func.jvp(compute_loss, (x,), (tangent,))[1]
        assert_close(derivative, (expected * tangent).sum(), rtol=2e-3, atol=2e-3)
        assert_close(torch.vmap(compute_loss)(torch.stack([x, x]))[1], compute_loss(x), rtol=1e-3)

    @pytest.mark.parametrize("backend", ["auto", "reference"])
    def test_second_derivative_matches_reverse_over_forward(self, case, backend):
        module, (x, *others) = case

        def compute_loss(x):
            return module(x, *others).sin().sum()

        tangent = torch.randn_like(x)
        expected = torch.func.grad(lambda x: torch.func.jvp(compute_loss, (x,), (tangent,))[1])(x)
        with use_backend(backend):
            actual = torch.autograd.functional.vhp(compute_loss, x, tangent)[1]
        assert (actual - expected).norm() < 1e-2 * expected.norm()

    def test_flop_counts_agree_between_backends(self, case, name):
        (module, inputs), counts = case, []
        for backend in ("auto", "reference"):
            with use_backend(backend), FlopCounterMode(display=False) as counter:
                module(*inputs)
            counts.append(counter.get_total_flops())
        assert counts[0] == counts[1]
        assert (counts[0] > 0) == (name != "GCT")

    def test_fusion_changes_neither_the_output_nor_the_module(self, case):
        module, inputs = case
        expected, structure = module(*inputs), repr(module)
        assert_close(fuse_conv_blocks(module)(*inputs), expected)
        assert "Fused" in repr(fuse_conv_blocks(module)) or "ConvBlock" not in structure
        assert repr(module) == structure

    def test_autocast(self, case):
        module, inputs = case
        with torch.autocast("cpu"):
            output = module(*inputs)
        output.sum().backward()
        assert (output - module(*inputs)).norm() < 0.1 * output.norm()

    def test_invalid_channel_count_is_named(self, case):
        module, inputs = case
        with pytest.raises(RetinaNetsError, match=r"\(2, (7|11), 9, 11\)"):
            module(torch.zeros(2, 7, 9, 11), *inputs[1:])


@pytest.mark.parametrize("name", LAYERS)
class TestEveryLayer:
    def test_reset_parameters_after_meta_construction(self, name):
        layer = LAYERS[name][0](device="meta", dtype=torch.float64)
        assert {(p.device.type, p.dtype) for p in layer.parameters()} == {("meta", torch.float64)}
        for parameter in layer.to_empty(device="cpu").parameters():
            nn.init.constant_(parameter, torch.nan)
        layer.reset_parameters()
        for actual, initial in zip(layer.parameters(), LAYERS[name][0]().parameters(), strict=True):
            assert actual.isfinite().all()
            if initial.unique().numel() == 1:
                assert torch.equal(actual.float(), initial)

    def test_every_parameter_has_a_gradient(self, case):
        layer, inputs = case
        layer(*inputs).sin().sum().backward()
        assert all(parameter.grad.abs().max() > 1e-4 for parameter in layer.parameters())

    def test_memory_format_follows_the_input(self, case):
        layer, inputs = case
        output = layer(*(x.contiguous(memory_format=torch.channels_last) for x in inputs))
        assert layer(*inputs).is_contiguous()
        assert output.is_contiguous(memory_format=torch.channels_last)
        assert_close(output, layer(*inputs))

    def test_compile_and_export(self, case):
        layer, inputs = case
        compiled = torch.compile(layer, fullgraph=True, backend="aot_eager")
        assert_close(compiled(*inputs), layer(*inputs))
        assert_close(torch.export.export(layer, tuple(inputs)).module()(*inputs), layer(*inputs))


def test_feature_extractor_on_a_resnet_with_our_layers():
    resnet = torchvision.models.resnet18()
    retina_nets.convert_to_deformable(resnet.layer1)
    resnet.layer2.extend([AMSConv(128), GCT(128, 4), MHSA(128), ConvBlock(128, 128)])
    x = torch.randn(1, 3, 64, 48)
    stem = nn.Sequential(*list(perturb_parameters(resnet).eval().children())[:6])
    assert_close(create_feature_extractor(resnet, ["layer2"])(x)["layer2"], stem(x))


@pytest.mark.parametrize(
    ("create_layer", "message"),
    [
        (lambda: GCT(0), "channels"),
        (lambda: GCT(4, eps="small"), "eps"),
        (lambda: AMSConv(4, dilation=1.5), "dilation"),
        (lambda: MHSA(6), "heads=4"),
        (lambda: MHSA(8, pool=2, window=3), "window=3"),
        (lambda: MAFB(4, gated="no"), "gated"),
        (lambda: DeformConv(4, 4, kernel_size=(3, 3, 3)), "kernel_size"),
        (lambda: DeformConv(4, 4, groups=3), "groups=3"),
        (lambda: DeformConv(4, 4, padding_mode="reflect"), "padding_mode"),
        (lambda: DeformConv(4, 4, 2), "asymmetric"),
    ],
)
def test_invalid_argument_raises(create_layer, message):
    with pytest.raises(RetinaNetsError, match=message):
        create_layer()
