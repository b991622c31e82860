"""Discovery of the input files, and the names of their outputs."""

import os
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from retina_nets.data.decoding import get_image_stem, is_image_file
from retina_nets.errors import RetinaNetsError
from retina_nets.inference.batch.old_directory import STATE_DIRECTORY

_OUTPUT_FILENAME = re.compile(r"_(?:mask|overlay|probability|thumbnail)(?=(?:_.+)?\.(?:png|jpg)$)")


@dataclass(frozen=True)
class InputFile:
    """An image: its absolute path, the input that contains it, and its path relative to that."""

    path: Path
    root_name: str
    relative_path: PurePosixPath

    def list_output_names(self) -> list[str]:
        """Return the prefix of its output files, and the longer ones that resolve a collision."""
        stem = get_image_stem(self.path) or self.path.name
        full_name = str(self.relative_path)
        return [str(self.relative_path.with_name(stem)), full_name, f"{self.root_name}/{full_name}"]


def find_inputs(inputs: Sequence[Path]) -> tuple[list[InputFile], int]:
    """Return each image in some files and directories once, and the count of the other files."""
    images: dict[Path, InputFile] = {}
    other_files = set()
    for argument in inputs:
        root = Path(os.path.abspath(argument))
        is_directory = os.path.isdir(root)
        base = root if is_directory else root.parent
        for path in _walk_directory(root) if is_directory else [root]:
            relative_path = PurePosixPath(*(path.relative_to(base).parts or [path.name]))
            canonical_path = Path(os.path.realpath(path.parent), path.name)
            if (is_directory and not _is_image(path, relative_path)) or _is_output(path):
                other_files.add(canonical_path)
            else:
                images.setdefault(
                    canonical_path, InputFile(canonical_path, base.name or "_", relative_path)
                )
    if not images:
        raise RetinaNetsError(f"There is no photo in {', '.join(map(str, inputs))}.")
    return list(images.values()), len(other_files - images.keys())


def assign_output_names(
    files: Sequence[InputFile], is_recorded: Callable[[InputFile, str], bool]
) -> dict[InputFile, str | None]:
    """Give each file the first of its names that no other file in `files` could have.

    A file keeps a name that `is_recorded` for it. It gets None if every name collides.
    """
    counts = Counter(
        key for file in files for key in set(map(_normalize_name, file.list_output_names()))
    )
    names: dict[InputFile, str | None] = {}
    for file in files:
        candidates = file.list_output_names()
        recorded = (name for name in candidates if is_recorded(file, name))
        unique = (name for name in candidates if counts[_normalize_name(name)] == 1)
        names[file] = next(recorded, None) or next(unique, None)
    return names


def _walk_directory(root: Path) -> Iterator[Path]:
    errors: list[OSError] = []
    visited = set()
    for directory, subdirectories, filenames in root.walk(
        on_error=errors.append, follow_symlinks=True
    ):
        if directory.resolve() in visited:  # A symbolic link leads back to it.
            subdirectories.clear()
            continue
        visited.add(directory.resolve())
        subdirectories[:] = sorted(name for name in subdirectories if name != STATE_DIRECTORY)
        yield from (directory / filename for filename in sorted(filenames))
    yield from (Path(error.filename) for error in errors)


def _is_image(path: Path, relative_path: PurePosixPath) -> bool:
    """Hidden files are not images. Unreadable paths are, so that they get an error row."""
    if any(part.startswith(".") for part in relative_path.parts):
        return False
    try:
        return os.path.isdir(path) or not os.path.exists(path) or is_image_file(path)
    except OSError:
        return True


def _is_output(path: Path) -> bool:
    """Return whether a record beside `path` shows that a run wrote it."""
    state_directory = path.parent / STATE_DIRECTORY
    names = [path.name[: match.start()] for match in _OUTPUT_FILENAME.finditer(path.name)]
    directories = [state_directory, *state_directory.glob("*/")] if names else []
    return any(os.path.exists(d / f"{name}.json") for d in directories for name in names)


def _normalize_name(name: str) -> str:
    """Return the same key for names that macOS or Windows treat as one file."""
    return unicodedata.normalize("NFC", name).casefold()
