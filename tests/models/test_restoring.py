"""What is saved loads again, and each class name keeps its output."""

import pytest
import segmentation_models_pytorch as smp
import torch
from support.networks import ARCHITECTURES, create_perturbed_model, perturb_parameters
from torch import nn
from torch.nn.utils import parametrizations, prune

import retina_nets
from retina_nets import RetinaNetsError, convert_to_deformable, create_model, from_pretrained
from retina_nets.checkpoints.metadata import Run
from retina_nets.data.preprocessing import Preprocessing
from retina_nets.errors import CheckpointError
from retina_nets.models import registry
from retina_nets.models.external import ExternalModel

ANATOMY = ["vessel", "artery", "vein", "optic_disc"]


@pytest.mark.parametrize(
    "change",
    [
        convert_to_deformable,
        lambda model: model.encoder[0].append(nn.GELU()),
        lambda model: setattr(model, "head", nn.Conv2d(4, 2, 1)),
        lambda model: setattr(model.encoder[0][0].conv, "dilation", (2, 2)),
        lambda model: prune.identity(model.head, "weight"),
        lambda model: parametrizations.weight_norm(model.head),
    ],
)
def test_changed_network_is_refused_before_any_file_is_written(change, tmp_path):
    model = retina_nets.UNet(widths=[4, 4])
    change(model)
    with pytest.raises(CheckpointError, match=r"changed after its construction.*(head|encoder\.0)"):
        model.save_pretrained(tmp_path)
    assert not any(tmp_path.iterdir())


def test_training_settings_do_not_prevent_a_save(tmp_path):
    model = nn.SyncBatchNorm.convert_sync_batchnorm(retina_nets.UNet(widths=[4, 4]))
    model.encoder[0][0].norm.momentum = 0.01
    model.head = nn.Conv2d(4, 1, 1)
    model.save_pretrained(tmp_path)
    assert create_model(tmp_path).compute_digest() == model.compute_digest()


@pytest.mark.parametrize("is_registered", [False, True])
def test_subclass_with_a_conversion_loads_as_its_card_says(is_registered, tmp_path, monkeypatch):
    monkeypatch.setattr(registry, "_architectures", dict(registry._architectures))

    class Deformable(retina_nets.UNet):
        def __init__(self, **arguments):
            super().__init__(**arguments)
            convert_to_deformable(self.decoder)

    if is_registered:
        retina_nets.register_model("deformable")(Deformable)
    model, x = perturb_parameters(Deformable(widths=[4, 4])).eval(), torch.randn(1, 3, 9, 9)
    model.save_pretrained(tmp_path)
    assert ("create_model(" in (tmp_path / "README.md").read_text()) == is_registered
    options = {} if is_registered else {"network": Deformable(widths=[4, 4])}
    assert torch.equal(from_pretrained(tmp_path, **options)(x), model(x))


def test_third_party_network_is_restored_with_its_metadata(tmp_path):
    def create_network(classes=2):
        return smp.Unet("tu-test_resnet", encoder_weights=None, classes=classes)

    saved, x = ExternalModel(create_network().eval()), torch.randn(1, 3, 32, 32)
    saved.preprocessing, saved.seen_photos = Preprocessing("clahe"), ["0" * 16]
    saved.set_classes(["vessel", "vein"])
    saved.set_history([Run({}, ["DRIVE"], 1, 1, 1.0)], [])
    saved.save_pretrained(tmp_path)
    network = create_network()
    assert from_pretrained(tmp_path, network=network) is network
    assert torch.equal(network(x), saved(x))
    assert ExternalModel(network).config == saved.config
    card = (tmp_path / "README.md").read_text()
    assert 'from_pretrained("local-dir:PATH", network=network)' in card
    with pytest.raises(CheckpointError, match="network="):
        create_model(tmp_path)
    with pytest.raises(CheckpointError, match=r"this Unet.*has shape"):
        from_pretrained(tmp_path, network=create_network(classes=3))


@pytest.mark.parametrize(
    ("names", "sources"),
    [
        (["vessel", "vein", "artery", "optic_disc"], {0: 0, 1: 2, 2: 1, 3: 3}),
        (["lesion", *ANATOMY], {1: 0, 2: 1, 3: 2, 4: 3}),
        (["vein", "vessel"], {0: 2, 1: 0}),
        (["optic_disc", "artery", "vein", "disc"], {0: 3}),  # Their parent is removed.
        (["artery", "vessel", "vein", "disc"], {0: 1, 1: 0, 2: 2, 3: 3}),  # One is renamed.
    ],
)
@pytest.mark.parametrize(
    ("name", "arguments"),
    [*((name, {}) for name in ARCHITECTURES), ("dt_net", {"multiscale": False})],
)
def test_class_names_keep_their_outputs(name, arguments, names, sources, tmp_path):
    original = create_perturbed_model(name, class_names=ANATOMY, widths=[4, 4, 4], **arguments)
    perturb_parameters(original.head, magnitude=1)
    original.save_pretrained(tmp_path)
    model, x = create_model(tmp_path, class_names=names), torch.randn(1, 3, 12, 12)
    differences = (model(x)[0, :, None] - original(x)[0]).abs().amax((2, 3))
    assert dict((differences < 1e-4).nonzero().tolist()) == sources
    assert model.class_names == names
    children = {"artery", "vein"} & set(names) if "vessel" in names else ()
    assert model.class_parents == dict.fromkeys(children, "vessel")
    model.check_restorable()


def test_added_class_keeps_the_side_outputs():
    original, x = create_model("dt_net.anatomy"), torch.randn(1, 3, 16, 16)
    model = create_model("dt_net.anatomy", class_names=[*ANATOMY, "lesion"])
    actual = [logits[:, :4] for _, logits in model.supervised_outputs(x)]
    expected = [logits for _, logits in original.supervised_outputs(x)]
    torch.testing.assert_close(actual, expected, rtol=0, atol=1e-4)


@pytest.mark.parametrize(
    "arguments", [{"class_names": ["vessel"]}, {"in_chans": 1}, {"num_classes": 2}]
)
def test_adaptation_keeps_the_fovea_network(arguments):
    expected = create_model("dt_net.anatomy").fovea_network.state_dict()
    actual = create_model("dt_net.anatomy", **arguments).fovea_network.state_dict()
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


def test_set_classes_does_not_move_a_trained_name():
    model = create_model("dt_net.anatomy")
    with pytest.raises(RetinaNetsError, match=r"\['vein', 'artery'\].*select_classes"):
        model.set_classes(["vessel", "vein", "artery", "optic_disc"])
    assert model.class_names == ANATOMY
