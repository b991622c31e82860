"""The results of `predict_files` and `measure_files`."""

from dataclasses import dataclass
from typing import Any

type Row = dict[str, Any]


@dataclass(frozen=True)
class FileResult:
    """One photo's result. Each column of its row is also an attribute, such as `result.status`.

    Attributes:
        row: The photo's row of the table. `status` is `done`, `edited` (computed from a file that
            was edited) or `error`.
        is_cached: Whether an earlier run computed it.
    """

    row: Row
    is_cached: bool

    def __getattr__(self, column: str) -> Any:
        try:
            return vars(self)["row"][column]
        except KeyError:
            raise AttributeError(f"the table has no column {column!r}") from None


class BatchResults(list[FileResult]):
    """The result of each photo among a run's inputs.

    Attributes:
        non_image_count: The count of the other files in these inputs.
        other_rows: The rest of the table: the photos of the inputs of earlier runs.
    """

    non_image_count: int
    other_rows: list[Row]
