"""Matching of photos with their labels and masks by file name."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from retina_nets.data.decoding import get_image_stem
from retina_nets.errors import DatasetError

_ROLES = (
    r"manual\d?|1stho|2ndho|ah|vk|training|test|image|img|label|gt|seg|segmentation|vessels?"
    r"|mask|fov|pred|prediction|prob|probability"
)
_ROLE_SUFFIXES = re.compile(rf"([-_. ]({_ROLES}))+$")
_EYE_SUFFIX = re.compile(r"(?:(?<=\d)|[-_. ])(?:l|r|left|right|od|os)$")
_MAX_LISTED_PROBLEMS = 20


def list_images(directory: Path, pattern: str = "*") -> list[Path]:
    """Return the images that match a case-insensitive glob, sorted by name.

    A `pattern` that ends in `.txt` selects text files, which hold contours.

    Raises:
        DatasetError: The directory is missing, or has no such image.
    """
    if not directory.is_dir():
        raise DatasetError(f"{directory} is not a directory")
    paths = directory.glob(pattern, case_sensitive=False)
    paths = paths if pattern.endswith(".txt") else filter(get_image_stem, paths)
    images = [path for path in paths if not path.name.startswith(".") and path.is_file()]
    if not images:
        raise DatasetError(f"{directory} contains no image")
    return sorted(images, key=lambda path: path.name.casefold())


def get_pairing_key(path: Path, class_name: str = "") -> str:
    """Return the lowercase stem, without suffixes for a role or a class, such as `_manual1`."""
    stem = unicodedata.normalize("NFC", get_image_stem(path) or path.stem).casefold()
    key = _ROLE_SUFFIXES.sub("", stem)
    if class_name:
        key = _ROLE_SUFFIXES.sub("", re.sub(rf"[-_. ]{re.escape(class_name.casefold())}$", "", key))
    return key


def get_subject(path: Path) -> str:
    """Return the pairing key without a suffix for the eye, such as the `L` of `Image_01L`."""
    return _EYE_SUFFIX.sub("", get_pairing_key(path))


def match_files_by_stem(
    images: Sequence[Path],
    candidates: Iterable[Path],
    role: str,
    *,
    class_name: str = "",
    required: bool = True,
    get_key: Callable[[Path], str] | None = None,
) -> dict[Path, Path]:
    """Map each image to the candidate that has its pairing key.

    `get_key` returns the key of a candidate, in place of `get_pairing_key` with `class_name`.

    Raises:
        DatasetError: A match is ambiguous, or is missing although `required`.
    """
    candidates_by_key, images_by_key = defaultdict(list), defaultdict(list)
    for path in candidates:
        key = get_key(path) if get_key else get_pairing_key(path, class_name)
        candidates_by_key[key].append(path)
    for path in images:
        images_by_key[get_pairing_key(path)].append(path)
    matches, problems = {}, []
    for key, group in images_by_key.items():
        if not (matching := candidates_by_key[key]):
            problems += [f"{image} has no {role}" for image in group if required]
        elif len(group) > 1 or len(matching) > 1:
            names = ", ".join(map(str, group + matching))
            problems.append(f"it is ambiguous which {role} belongs to which photo: {names}")
        else:
            matches[group[0]] = matching[0]
    if problems:
        raise DatasetError(format_problems(problems))
    return matches


def format_problems(problems: Sequence[str]) -> str:
    """Return one problem per line, up to a limit."""
    omitted_count = len(problems) - _MAX_LISTED_PROBLEMS
    remainder = f"\n... and {omitted_count} more" if omitted_count > 0 else ""
    return "\n".join(problems[:_MAX_LISTED_PROBLEMS]) + remainder
