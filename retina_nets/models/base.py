"""The base class of all networks."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

from torch import Tensor, nn

from retina_nets.checkpoints.pretrained import PretrainedMixin
from retina_nets.data.classes import get_default_class_names, resolve_classes
from retina_nets.errors import RetinaNetsError
from retina_nets.models.arguments import bind_arguments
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
        cls.architecture = cls.__name__  # `register_model` replaces it.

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
            RetinaNetsError: The names are invalid, or their number differs from `classes`.
        """
        class_names, class_parents = resolve_classes(names, parents)
        if len(class_names) != self.classes:
            raise RetinaNetsError(f"class names {class_names} do not match classes={self.classes}")
        self.class_names, self.class_parents = class_names, class_parents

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
