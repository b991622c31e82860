"""Discovery of the photos in some inputs, and their names."""

import os
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from retina_nets.data.decoding import get_image_stem, is_image_file
from retina_nets.errors import RetinaNetsError
from retina_nets.utils.output_directory import BACKUP_INFIX, STATE_DIRECTORY, Manifest


@dataclass(frozen=True)
class InputFile:
    """A photo.

    Attributes:
        path: Its absolute path, in which the directory's symbolic links are resolved.
        parts: The components of its absolute path, as it was given.
        depth: How many of the last `parts` are its path relative to its input.
        is_requested: False if it is only among the inputs of earlier runs.
    """

    path: Path
    parts: tuple[str, ...]
    depth: int
    is_requested: bool

    def list_names(self) -> list[str]:
        """Return its relative path, and the longer paths that resolve a collision."""
        return ["/".join(self.parts[-count:]) for count in range(self.depth, len(self.parts) + 1)]

    def list_output_prefixes(self) -> list[str]:
        """Return its relative path without the suffix, and then `list_names()`."""
        stem = get_image_stem(self.path) or self.parts[-1]
        return ["/".join([*self.parts[-self.depth : -1], stem]), *self.list_names()]


def find_inputs(
    inputs: Sequence[Path], earlier_inputs: Iterable[Path]
) -> tuple[list[InputFile], int]:
    """Return each photo in some absolute paths once, and the count of other files in `inputs`.

    A photo in nested inputs is relative to the outermost.

    Raises:
        RetinaNetsError: `inputs` has no photo.
    """
    resolve_directory, is_output = cache(Path.resolve), _create_output_filter()
    locations: dict[Path, tuple[int, tuple[str, ...]]] = {}
    requested: dict[Path, bool] = {}  # For each file in `inputs`, whether it is a photo
    for root, is_requested in (dict.fromkeys(earlier_inputs) | dict.fromkeys(inputs, True)).items():
        is_directory = os.path.isdir(root)
        for path in _walk_directory(root) if is_directory else [root]:
            depth = max(1, len(path.parts) - len(root.parts))
            canonical_path = resolve_directory(path.parent) / path.name
            is_photo = not (
                is_output(canonical_path) or (is_directory and not _is_image(path, depth))
            )
            if is_photo and depth > locations.get(canonical_path, (0,))[0]:
                locations[canonical_path] = depth, path.parts[1:] or ("_",)
            if is_requested:
                requested[canonical_path] = is_photo or requested.get(canonical_path, False)
    if not any(requested.values()):
        raise RetinaNetsError(f"There is no photo in {', '.join(map(str, inputs))}.")
    files = [
        InputFile(path, parts, depth, requested.get(path, False))
        for path, (depth, parts) in sorted(locations.items(), key=lambda item: str(item[0]))
    ]
    return files, Counter(requested.values())[False]


def select_unique_names(
    files: Sequence[InputFile], list_candidates: Callable[[InputFile], list[str]]
) -> list[str | None]:
    """Return each file's first candidate that is no other file's, or None if there is none."""
    candidates = [{_normalize_name(name): name for name in list_candidates(file)} for file in files]
    counts = Counter(key for names in candidates for key in names)
    return [next((names[key] for key in names if counts[key] == 1), None) for names in candidates]


def _walk_directory(root: Path) -> Iterator[Path]:
    errors: list[OSError] = []
    visited = set()
    for directory, subdirectories, filenames in root.walk(
        on_error=errors.append, follow_symlinks=True
    ):
        if directory.resolve() in visited:  # A symbolic link forms a cycle.
            subdirectories.clear()
            continue
        visited.add(directory.resolve())
        subdirectories[:] = sorted(name for name in subdirectories if name != STATE_DIRECTORY)
        yield from (directory / filename for filename in filenames)
    yield from (Path(error.filename) for error in errors)


def _is_image(path: Path, depth: int) -> bool:
    """Hidden files are not images. Unreadable paths are, so that they get an error row."""
    if any(part.startswith(".") for part in path.parts[-depth:]):
        return False
    try:
        return is_image_file(path) or os.path.isdir(path) or not os.path.exists(path)
    except OSError:
        return True


def _create_output_filter() -> Callable[[Path], bool]:
    """Return a predicate for the outputs and backups of runs in a file's parent directories."""

    @cache
    def load_manifests(directory: Path) -> list[Manifest]:
        inherited = load_manifests(directory.parent) if directory.parent != directory else []
        is_output_directory = os.path.isdir(directory / STATE_DIRECTORY)
        return [*inherited, Manifest(directory)] if is_output_directory else inherited

    return lambda path: any(
        path.relative_to(manifest.directory).as_posix() in manifest.hashes
        or BACKUP_INFIX.search(path.name)
        for manifest in load_manifests(path.parent)
    )


def _normalize_name(name: str) -> str:
    """Return the same key for names that macOS or Windows treat as one file."""
    return unicodedata.normalize("NFC", name).casefold()
