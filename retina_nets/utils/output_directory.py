"""Output directories: exclusive access, and the rule for what may be replaced.

Content is replaced or deleted only if its hash is in the manifest, which means that this library
wrote it and that it is unchanged. Any other file is *protected*: a write to its name fails, or,
where the caller allows it, first renames the file to `<stem>.backup-<number><suffix>`.
`generated_text` applies the same rule to the paragraphs of a model card.
"""

__lazy_modules__ = ["filelock"]

import hashlib
import itertools
import json
import os
import re
import threading
import warnings
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import filelock

from retina_nets.errors import RetinaNetsError
from retina_nets.utils.files import (
    encode_content,
    hash_file,
    remove_temporary_files,
    write_files_atomically,
)

STATE_DIRECTORY = ".retina-nets"
BACKUP_INFIX = re.compile(r"\.backup-\d+(?=\.\w+$)")


class Manifest:
    """The files that were written to a directory, and the records that their writers keep.

    Each process appends its changes to its own journal, so that a killed run loses none. Every line
    has one entry and its checksum, so that damage loses only the entries that it touches. Threads
    may share a manifest if they write different files. File names are relative POSIX paths.

    Attributes:
        hashes: For each file, the SHA-256 of its content, and during a write, of the previous one.
        records: JSON values by name.
        damaged_paths: The manifest files that have an unreadable line.
    """

    def __init__(self, directory: Path, rank: int = 0) -> None:
        self.directory, self._path = directory, directory / STATE_DIRECTORY / "manifest"
        self._journal_path, self._lock = self._path.with_suffix(f".{rank}"), threading.Lock()
        self.hashes: dict[str, list[str]] = {}
        self.records: dict[str, Any] = {}
        self.damaged_paths: set[Path] = set()
        for path in sorted(self._path.parent.glob("manifest*")):
            for line in path.read_bytes().splitlines() or [b""]:
                checksum, _, entry = line.partition(b" ")
                if entry and checksum == b"%08x" % zlib.crc32(entry):
                    self._apply_entry(*json.loads(entry))
                else:
                    self.damaged_paths.add(path)

    def compute_hash(self, filename: str) -> str | None:
        """Return a file's SHA-256, None if it is missing, or "" if it is not a regular file."""
        path = os.path.join(self.directory, filename)
        if os.path.isfile(path):
            return hash_file(path)
        return "" if os.path.lexists(path) else None

    def is_protected(self, filename: str) -> bool:
        """Return whether the file exists, with content that is not in the manifest."""
        return self.compute_hash(filename) not in (None, *self.hashes.get(filename, ()))

    def check_replaceable(self, filename: str) -> None:
        """Raise if the file is protected."""
        if self.is_protected(filename):
            cause = "was edited" if filename in self.hashes else "is not in the output manifest"
            raise RetinaNetsError(
                f"{self.directory / filename} {cause}, and was kept. Rename it, use another "
                "output directory, or pass --overwrite (overwrite=True)."
            )

    def write_files(
        self,
        files: Mapping[str, bytes | str],
        records: Mapping[str, Any] | None = None,
        *,
        overwrite: bool = False,
    ) -> None:
        """Write `files` atomically, after `records`.

        A protected file that already has the new content is added to the manifest.

        Raises:
            RetinaNetsError: Another protected file is in the way, and `overwrite` is false.
                Nothing was written. With `overwrite`, that file is renamed to a backup.
        """
        contents = {filename: encode_content(content) for filename, content in files.items()}
        hashes, conflicts = {}, []
        for filename, content in contents.items():
            digest = hashlib.sha256(content).hexdigest()
            hashes[filename] = [digest]
            if (current_digest := self.compute_hash(filename)) in (None, digest):
                continue
            if current_digest in self.hashes.get(filename, ()):
                hashes[filename].append(current_digest)  # It remains if the process is killed.
            else:
                conflicts.append(filename)
        for filename in conflicts:
            if not overwrite:
                self.check_replaceable(filename)
            self.back_up_file(filename)
        self.update_entries(hashes, records)
        paths = {self.directory / filename: content for filename, content in contents.items()}
        write_files_atomically(paths, self._path.parent)
        self.update_entries(
            {name: digests[:1] for name, digests in hashes.items() if len(digests) > 1}
        )

    def back_up_file(self, filename: str) -> None:
        """Rename a file to the first unused backup name, with a warning."""
        path = self.directory / filename
        candidates = (path.with_stem(f"{path.stem}.backup-{n}") for n in itertools.count(1))
        backup_path = next(itertools.filterfalse(os.path.lexists, candidates))
        path.rename(backup_path)
        warnings.warn(f"{path} was kept as {backup_path.name}", stacklevel=2)

    def remove_files(self, filenames: Iterable[str]) -> None:
        """Delete the files, but back up the protected ones."""
        removed = dict.fromkeys(filenames)
        for filename in removed:
            if self.is_protected(filename):
                self.back_up_file(filename)
            (self.directory / filename).unlink(missing_ok=True)
        self.update_entries(removed)

    def update_entries(
        self,
        hashes: Mapping[str, list[str] | None] | None = None,
        records: Mapping[str, Any] | None = None,
    ) -> None:
        """Set entries, and append them to the journal. None deletes an entry."""
        if entries := _list_entries(hashes or {}, records or {}):
            with self._lock, self._journal_path.open("ab") as journal:
                journal.write(_format_entries(entries))
                for entry in entries:
                    self._apply_entry(*entry)

    def merge_journals(self) -> None:
        """Replace the manifest and its journals with one file of the entries in memory."""
        content = _format_entries(_list_entries(self.hashes, self.records))
        if content:
            write_files_atomically({self._path: content})
        for path in sorted(self._path.parent.glob("manifest.*" if content else "manifest*")):
            path.unlink()

    def _apply_entry(self, kind: str, name: str, value: Any) -> None:
        entries = self.hashes if kind == "file" else self.records
        if value is None:
            entries.pop(name, None)
        else:
            entries[name] = value


@contextmanager
def lock_directory(directory: Path) -> Iterator[Manifest]:
    """Create `directory`, hold it exclusively, and yield its manifest.

    The temporary files of a killed run are deleted. The lock ends with the process.
    """
    if directory.exists() and not directory.is_dir():
        raise RetinaNetsError(f"The output directory {directory} is a file.")
    state_directory = directory / STATE_DIRECTORY
    state_directory.mkdir(parents=True, exist_ok=True)
    try:
        lock = filelock.FileLock(state_directory / "lock").acquire(blocking=False)
    except filelock.Timeout:
        raise RetinaNetsError(
            f"Another run is writing to {directory}. Wait for it, or use another directory."
        ) from None
    with lock:
        remove_temporary_files(directory)
        remove_temporary_files(state_directory)
        manifest = Manifest(directory)
        for path in sorted(manifest.damaged_paths):
            warnings.warn(f"{path} is damaged: its unreadable lines are ignored", stacklevel=3)
        if manifest.damaged_paths or any(state_directory.glob("manifest.*")):
            manifest.merge_journals()
        yield manifest
        Manifest(directory).merge_journals()  # It includes the journals of the other processes.


def _list_entries(
    hashes: Mapping[str, Any], records: Mapping[str, Any]
) -> list[tuple[str, str, Any]]:
    return [
        *(("file", *item) for item in hashes.items()),
        *(("record", *item) for item in records.items()),
    ]


def _format_entries(entries: Iterable[tuple[str, str, Any]]) -> bytes:
    lines = (json.dumps(entry).encode() for entry in entries)
    return b"".join(b"%08x %b\n" % (zlib.crc32(line), line) for line in lines)
