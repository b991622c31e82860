"""The encoder of a network as a module of its own, as timm's `features_only` gives."""

from collections.abc import Sequence

from torch import Tensor, nn

from retina_nets.errors import RetinaNetsError
from retina_nets.models.base import SegmentationModel
from retina_nets.models.encoder_decoder import EncoderDecoder, FeatureInfoList
from retina_nets.utils.validation import check_integer_sequence, check_range


class FeatureExtractor(nn.Module):
    """The result of `create_model(..., features_only=True)`. It returns a list of encoder maps.

    Attributes:
        feature_info: The channels and stride of each map.
        network: The network, without its decoder, its head and the levels below the last map.

    Example:
        >>> from retina_nets import create_model
        >>> encoder = create_model("dt_net", features_only=True, out_indices=(1, 3))
        >>> [tuple(feature.shape) for feature in encoder(torch.randn(2, 3, 64, 64))]
        [(2, 16, 32, 32), (2, 64, 8, 8)]
    """

    def __init__(self, model: SegmentationModel, out_indices: int | Sequence[int] | None) -> None:
        super().__init__()
        if not isinstance(model, EncoderDecoder):
            raise RetinaNetsError(
                f"features_only=True requires an EncoderDecoder, not {model.architecture}"
            )
        self.out_indices = _resolve_indices(out_indices, len(model.levels))
        self.feature_info = FeatureInfoList(model.feature_info[i] for i in self.out_indices)
        model.prune_to_encoder(max(self.out_indices) + 1)
        self.network, self.training = model, model.training
        # `preprocess` and `create_transform` read these.
        self.preprocessing, self.class_names = model.preprocessing, model.class_names

    def set_grad_checkpointing(self, enable: bool = True) -> None:
        """As `EncoderDecoder.set_grad_checkpointing`."""
        self.network.set_grad_checkpointing(enable)

    def forward(self, image: Tensor) -> list[Tensor]:
        features = self.network.forward_encoder(image)
        return [features[index] for index in self.out_indices]


def _resolve_indices(out_indices: int | Sequence[int] | None, level_count: int) -> list[int]:
    if out_indices is None:
        out_indices = level_count
    if isinstance(out_indices, int):
        check_range("out_indices", out_indices, 1, level_count)
        return list(range(level_count - out_indices, level_count))
    check_integer_sequence("out_indices", out_indices, minimum=-level_count)
    if not out_indices or max(out_indices) >= level_count:
        raise RetinaNetsError(f"{out_indices=} must name levels from 0 to {level_count - 1}")
    return [index % level_count for index in out_indices]
