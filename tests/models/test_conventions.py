"""The arguments and calls that timm and segmentation_models.pytorch users expect."""

import copy

import pytest
import torch
from support.networks import ARCHITECTURES, SHALLOW_ARGUMENTS, create_perturbed_model

import retina_nets
from retina_nets import RetinaNetsError, create_model, from_pretrained, list_models


def test_timm_argument_names_device_and_dtype():
    model = create_model(
        "dt_net", pretrained=True, num_classes=3, in_chans=1, device="cpu", dtype=torch.float64
    )
    assert model(torch.randn(1, 1, 16, 16, dtype=torch.float64)).shape == (1, 3, 16, 16)
    assert (model.arguments["in_channels"], model.arguments["classes"]) == (1, 3)
    assert not model.arguments.keys() & {"in_chans", "num_classes", "device", "dtype"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"num_classes": 2, "classes": 2}, "num_classes=2 and classes=2"),
        ({"in_chans": 1, "in_channels": 3}, "in_chans=1 and in_channels=3"),
        ({"num_classes": 2, "class_names": ["a"]}, "classes=2"),
        ({"out_indices": [1]}, "requires features_only"),
        ({"features_only": True, "out_indices": [5]}, r"out_indices=\[5\]"),
        ({"features_only": True, "out_indices": [-6]}, "out_indices"),
        ({"features_only": True, "out_indices": []}, "out_indices"),
        ({"dtype": torch.int32}, "torch.int32"),
        ({"device": "gpu"}, "device='gpu'"),
        ({"encoder_name": "hf-hub:a/b", "encoder_weights": "tag"}, "omit 'tag'"),
    ],
)
def test_invalid_argument_is_named(arguments, message):
    with pytest.raises(RetinaNetsError, match=message):
        create_model("unet", **arguments)


@pytest.mark.parametrize("name", ["dt_net.general", "ma_dunet.general"])
@pytest.mark.parametrize(
    ("out_indices", "levels"), [((1, 3), [1, 3]), (None, range(5)), (2, [3, 4]), ([-5], [0])]
)
def test_features_only_returns_the_encoder_maps(name, out_indices, levels):
    x = torch.randn(1, 3, 32, 48)
    expected = create_model(name).forward_encoder(x)
    encoder = create_model(name, features_only=True, out_indices=out_indices)
    features = encoder(x)
    torch.testing.assert_close(features, [expected[level] for level in levels], rtol=0, atol=0)
    assert encoder.feature_info.channels() == [feature.shape[1] for feature in features]
    assert encoder.feature_info.reduction() == [32 // feature.shape[2] for feature in features]
    features[-1].sum().backward()  # DistributedDataParallel fails on an unused parameter.
    assert all(p.grad is not None for p in encoder.parameters() if p.requires_grad)


def test_feature_extractor_has_the_preprocessing_of_its_weights(photo):
    model = create_model("dunet.drive", in_chans=1)
    encoder = create_model("dunet.drive", in_chans=1, features_only=True)
    actual, expected = (retina_nets.create_transform(m)(photo) for m in (encoder, model))
    assert torch.equal(actual, expected)


def test_list_models_takes_wildcards():
    assert list_models("dt*") == ["dt_net"]
    assert list_models(["u*", "*_net"]) == ["dt_net", "unet"]
    assert list_models("*unet", exclude_filters="ma*") == ["dunet", "unet"]
    assert list_models("dt_net.*e", pretrained=True) == ["dt_net.drive", "dt_net.stare"]
    assert len(list_models("dunet", pretrained=True)) == 4


def test_from_pretrained_prefers_a_directory_to_the_hub(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = create_perturbed_model("unet", widths=[4])
    model.save_pretrained(save_directory="owner/name")
    assert from_pretrained("owner/name").compute_digest() == model.compute_digest()
    assert from_pretrained("owner/name", num_classes=2).classes == 2


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_grad_checkpointing_stores_less_and_changes_no_result(name):
    plain = create_perturbed_model(name, encoder_name="test_resnet", **SHALLOW_ARGUMENTS).train()
    checkpointed, x = copy.deepcopy(plain), torch.randn(2, 3, 64, 64)
    checkpointed.set_grad_checkpointing()
    stored_sizes = []
    for model in (plain, checkpointed):
        stored = []
        with torch.autograd.graph.saved_tensors_hooks(
            lambda tensor, stored=stored: stored.append(tensor.numel()) or tensor, lambda t: t
        ):
            loss = model(x).square().mean()
        loss.backward()
        stored_sizes.append(sum(stored))
    assert stored_sizes[1] < stored_sizes[0] / 2
    torch.testing.assert_close(checkpointed.state_dict(), plain.state_dict())
    torch.testing.assert_close(*([p.grad for p in m.parameters()] for m in (checkpointed, plain)))
