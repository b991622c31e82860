"""The exceptions that invalid input raises, and the warning for ungradable images."""


class RetinaNetsError(ValueError):
    """Invalid input. The message names the input and the cause."""


class ImageError(RetinaNetsError):
    """An image, label or mask that cannot be decoded or used."""


class BlankImageError(ImageError):
    """An image in which no retina is detected: a flat color, noise or a fine texture."""


class DatasetError(RetinaNetsError):
    """A data set that is missing, incomplete or ambiguous."""


class CheckpointError(RetinaNetsError):
    """A checkpoint that cannot be found, read, written or loaded into its network."""


class TrainingError(RetinaNetsError):
    """A training run that cannot start or continue."""


class QualityWarning(UserWarning):
    """`predict` was given an image that is not gradable."""
