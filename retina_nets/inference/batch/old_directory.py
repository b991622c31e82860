"""Output directories: exclusive access, and writes that replace only our own unchanged files."""

__lazy_modules__ = ["filelock"]

import hashlib
import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import filelock

from retina_nets.errors import RetinaNetsError
from retina_nets.utils.files import encode_content, hash_file, write_files_atomically
from retina_nets.utils.formatting import format_json

STATE_DIRECTORY = ".retina-nets"


@contextmanager
def lock_directory(directory: Path) -> Iterator[None]:
    """Create `directory`, and hold it exclusively. The lock ends with the process."""
    if directory.exists() and not directory.is_dir():
        raise RetinaNetsError(f"The output directory {directory} is a file.")
    (directory / STATE_DIRECTORY).mkdir(parents=True, exist_ok=True)
    try:
        lock = filelock.FileLock(directory / STATE_DIRECTORY / "lock").acquire(blocking=False)
    except filelock.Timeout:
        raise RetinaNetsError(
            f"Another run is writing to {directory}. Wait for it, or use another directory."
        ) from None
    with lock:
        yield


class OutputRecord:
    """The hashes of a group of output files, stored in a JSON file beside them.

    Attributes:
        content: The JSON object. Its entry `files` maps each file name to the hashes that were
            written there, each with a key that identifies the inputs.
    """

    def __init__(self, directory: Path, record_name: str) -> None:
        self.directory, self.path = directory, directory / STATE_DIRECTORY / f"{record_name}.json"
        try:
            self.content: dict[str, Any] = dict(json.loads(self.path.read_bytes()))
        except OSError, ValueError, TypeError:
            self.content = {}
        self.content.setdefault("files", {})

    def get_key(self, filename: str) -> str | None:
        """Return the key of a file, or None if it is missing, was edited, or is not ours."""
        path, keys = self.directory / filename, self.content["files"].get(filename)
        return keys.get(hash_file(path)) if keys and path.is_file() else None

    def is_protected(self, filename: str) -> bool:
        """Return whether the file exists, but not with content that we wrote."""
        return os.path.lexists(self.directory / filename) and self.get_key(filename) is None

    def check_replaceable(self, filename: str) -> None:
        """Raise if the file is protected."""
        if self.is_protected(filename):
            cause = (
                "was edited" if filename in self.content["files"] else "is not on record as ours"
            )
            raise RetinaNetsError(
                f"{self.directory / filename} {cause}, and was kept. Use another output "
                "directory, or pass --overwrite (overwrite=True) to replace it."
            )

    def write_files(
        self, files: Mapping[str, bytes | str], key: str = "", *, overwrite: bool = False
    ) -> None:
        """Write the record and `files`. Without `overwrite`, a protected file is an error."""
        entries = {}
        for filename, content in files.items():
            path, digest = (
                self.directory / filename,
                hashlib.sha256(encode_content(content)).hexdigest(),
            )
            current_digest = hash_file(path) if path.is_file() else None
            if not overwrite and current_digest != digest:
                self.check_replaceable(filename)
            # The record is renamed first and lists both hashes, so a kill leaves no file unknown.
            previous = self.content["files"].get(filename, {})
            entries[filename] = {d: k for d, k in previous.items() if d == current_digest} | {
                digest: key
            }
        self.content["files"] |= entries
        contents = {self.directory / filename: content for filename, content in files.items()}
        write_files_atomically({self.path: format_json(self.content), **contents})
