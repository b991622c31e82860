"""The settings of prediction."""

from dataclasses import dataclass, replace

from retina_nets.data.geometry import MAX_DIAMETER
from retina_nets.data.preprocessing import Preprocessing
from retina_nets.errors import RetinaNetsError
from retina_nets.utils.validation import check_range

DEFAULT_THRESHOLD = 0.5


@dataclass(frozen=True)
class Options:
    """The settings of `predict_files`. They are the arguments of `predict` of the same names."""

    diameter: float | None = None
    working_diameter: int | None = None
    flips: bool = False
    threshold: float = DEFAULT_THRESHOLD

    def __post_init__(self) -> None:
        check_range("threshold", self.threshold, 0, 1)
        if self.diameter is not None:
            check_range("diameter", self.diameter, 1, 10**6)
        if self.working_diameter is not None:
            check_range("working_diameter", self.working_diameter, 32, MAX_DIAMETER)

    def adjust_preprocessing(self, preprocessing: Preprocessing) -> Preprocessing:
        """Return `preprocessing` with `working_diameter` applied."""
        if (size := self.working_diameter) is None:
            return preprocessing
        if preprocessing.domain == "generic":
            raise RetinaNetsError(
                f"working_diameter={size} does not apply to domain='generic', which never resizes"
            )
        return replace(preprocessing, smallest_diameter=size, largest_diameter=size)
