"""`review.csv`: the verdicts that the review page saves."""

import csv
import io
import unicodedata
import warnings
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from retina_nets.batch.results import Row
from retina_nets.errors import RetinaNetsError

REVIEW_FILENAME = "review.csv"
VERDICTS = "accept", "reject"


def join_verdicts(rows: Sequence[Row], directory: Path) -> list[str | None]:
    """Return each row's verdict. A line that cannot be used gets a warning, and is ignored.

    A line's `photo_id` identifies the content that was reviewed. With it, a verdict follows a
    renamed photo, and does not apply to a changed one.
    """
    path = directory / REVIEW_FILENAME
    if not path.exists():
        return [None] * len(rows)
    index_by_name = {_normalize_name(row["name"]): index for index, row in enumerate(rows)}
    indices_by_id = defaultdict(list)
    for index, row in enumerate(rows):
        indices_by_id[row.get("photo_id")].append(index)

    def find_row(name: str, photo_id: str) -> int:
        index = index_by_name.get(_normalize_name(name))
        if index is not None and photo_id in ("", rows[index].get("photo_id", photo_id)):
            return index
        if len(indices_by_id[photo_id]) == 1:
            return indices_by_id[photo_id][0]
        cause = "is not in the table" if index is None else "has changed since its review"
        raise RetinaNetsError(f"the photo {name!r} {cause}")

    verdicts: dict[int, str] = {}
    for line_number, cells in _read_lines(path):
        try:
            if not (verdict := cells["verdict"].lower()):
                continue
            if verdict not in VERDICTS:
                raise RetinaNetsError(f"the verdict {cells['verdict']!r} is not one of {VERDICTS}")
            index = find_row(cells["name"], cells["photo_id"].lower())
            if verdicts.setdefault(index, verdict) != verdict:
                verdicts[index] = "reject"
                raise RetinaNetsError(f"{cells['name']!r} has both verdicts, and is rejected")
        except RetinaNetsError as error:
            warnings.warn(f"{path}, line {line_number}: {error}", stacklevel=2)
    return [verdicts.get(index) for index in range(len(rows))]


def _read_lines(path: Path) -> Iterator[tuple[int, dict[str, str]]]:
    """Yield the cells of each line after the header, by lowercase column name."""
    try:
        # `photo_id` still identifies a photo whose name a spreadsheet saved in another encoding.
        text = path.read_text("utf-8-sig", errors="replace")
        for delimiter in ",;\t":
            reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
            for cells in reader:
                header = [cell.strip().lower() for cell in cells]
                if {"name", "verdict"} <= set(header):
                    for values in reader:
                        row = zip(header, map(str.strip, values), strict=False)
                        yield reader.line_num, defaultdict(str, row)
                    return
        cause = "it has no columns name and verdict. Save it as CSV in UTF-8"
    except (OSError, csv.Error) as error:
        cause = str(error)
    warnings.warn(f"{path} cannot be read: {cause}", stacklevel=2)


def _normalize_name(name: str) -> str:
    """A leading apostrophe escapes a formula, and a spreadsheet may or may not save it."""
    return unicodedata.normalize("NFC", name).removeprefix("'").strip()
