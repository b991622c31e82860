"""The base class of all networks."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

from torch import Tensor, nn

from retina_nets.checkpoints.pretrained import PretrainedMixin
from retina_nets.data.classes import get_default_class_names, resolve_classes
from retina_nets.errors import CheckpointError, RetinaNetsError
from retina_nets.models.arguments import bind_arguments
from retina_nets.models.construction import find_structural_difference, reconstruct_without_memory
from retina_nets.utils.validation import check_positive


class SegmentationModel(PretrainedMixin):
    """The base class of all networks. Constructor arguments are recorded, and must be JSON data.

    Args:
        in_channels: Channels of the image.
        classes: Channels of the logits. Each is an independent sigmoid.

    Attributes:
        arguments: Every argument of the constructor, including the defaults.
        preprocessing: The input that the weights expect.
        class_names: The name of each output channel.
        class_parents: Maps a class to the class that it subdivides, as `artery` does `vessel`.
        seen_photos: Hashes of the images that training and validation have used.

    Shape:
        (B, in_channels, H, W) to logits (B, classes, H, W).
    """

    def __init_subclass__(cls) -> None:
        cls.architecture, cls.is_registered = cls.__name__, False  # Until `register_model`

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        model = super().__new__(cls)
        vars(model)["arguments"] = bind_arguments(cls, args, kwargs)
        return model

    def __init__(self, in_channels: int = 3, classes: int = 1) -> None:
        super().__init__()
        check_positive(in_channels=in_channels, classes=classes)
        self.in_channels, self.classes = in_channels, classes
        self.class_names = get_default_class_names(classes)

    def supervised_outputs(self, image: Tensor) -> list[tuple[float, Tensor]]:
        """Return the logits that the loss applies to, each with its weight."""
        return [(1.0, self(image))]

    def set_classes(self, names: Sequence[str], parents: Mapping[str, str] | None = None) -> None:
        """Name the output channels.

        Args:
            names: One name for each channel.
            parents: Maps a class to its parent. By default, `artery` and `vein` have the parent
                `vessel` if there is such a class.

        Raises:
            RetinaNetsError: The names are invalid, their number differs from `classes`, or a
                trained class would name another channel.
        """
        class_names, _ = resolve_classes(names, parents)
        if len(class_names) != self.classes:
            raise RetinaNetsError(f"class names {class_names} do not match classes={self.classes}")
        is_named = self.class_names != get_default_class_names(self.classes)
        moved = [
            name
            for name, previous in zip(class_names, self.class_names, strict=True)
            if name != previous and name in self.class_names
        ]
        if moved and is_named and self.is_trained:
            raise RetinaNetsError(
                f"class names {class_names} would give {moved} the outputs of other classes: the "
                f"weights have {self.class_names}. Use select_classes to reorder the outputs."
            )
        self.assign_classes(class_names, parents)

    def assign_classes(
        self, classes: int | Sequence[str], parents: Mapping[str, str] | None
    ) -> None:
        """Set the classes of new weights, whose outputs are unrelated to the current names."""
        self.class_names, self.class_parents = resolve_classes(classes, parents)
        self.classes = len(self.class_names)

    def check_restorable(self) -> None:
        """Raise `CheckpointError` if `create_model` would rebuild another network than this one."""
        if not self.is_registered:  # Its checkpoints load into an instance that the user builds.
            return
        expected = reconstruct_without_memory(type(self), self.arguments)
        if difference := find_structural_difference(self, expected):
            raise CheckpointError(
                f"This {self.architecture} was changed after its construction, so its checkpoint "
                f"would not load: {difference}. Make the change in the constructor of a subclass."
            )

    @property
    def is_trained(self) -> bool:
        """False until the network's own BatchNorm layers have processed a batch."""
        counts = [
            module.num_batches_tracked
            for module in self._get_own_modules()
            if isinstance(module, nn.BatchNorm2d | nn.SyncBatchNorm) and module.track_running_stats
        ]
        return not counts or any(counts)

    def _get_own_modules(self) -> list[nn.Module]:
        """Return all modules but those that may come with third-party weights."""
        return list(self.modules())
