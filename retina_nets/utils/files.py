"""Paths, file hashes and atomic writes."""

import hashlib
import os
import uuid
from collections.abc import Mapping
from pathlib import Path

type PathLike = str | os.PathLike[str]


def expand_path(path: PathLike) -> Path:
    """Return a user's path as a `Path`, with a leading `~` expanded."""
    return Path(os.path.expanduser(path))


def encode_content(content: bytes | str) -> bytes:
    """Encode text as UTF-8. Surrogates from undecodable file names become escape sequences."""
    return content.encode(errors="backslashreplace") if isinstance(content, str) else content


def hash_file(path: PathLike) -> str:
    """Return the SHA-256 of a file's content."""
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def remove_temporary_files(directory: Path) -> None:
    """Delete the files that `write_files_atomically` left in `directory` when it was killed."""
    for path in directory.glob(f".{'[0-9a-f]' * 32}.part"):
        path.unlink()


def write_files_atomically(
    files: Mapping[Path, bytes | str], temporary_directory: Path | None = None
) -> None:
    """Write all files under temporary names, then rename them in order.

    A failed write leaves every existing file unchanged. `temporary_directory` defaults to each
    file's own.
    """
    temporary_paths = {
        path: (temporary_directory or path.parent) / f".{uuid.uuid4().hex}.part" for path in files
    }
    try:
        for path, content in files.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            temporary_paths[path].write_bytes(encode_content(content))
        for path, temporary_path in temporary_paths.items():
            temporary_path.replace(path)
    finally:
        for temporary_path in temporary_paths.values():
            if temporary_path.exists():
                temporary_path.unlink()
