"""The manifest's record of each photo's outputs."""

import os
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from retina_nets.batch.results import Row
from retina_nets.data.decoding import hash_image_file
from retina_nets.utils.output_directory import Manifest

_RECORD_PREFIX = "photo/"
# A file that changed more recently could change again with the same timestamps. FAT has 2 seconds.
_TIMESTAMP_RESOLUTION_NS = 3 * 10**9


@dataclass(frozen=True)
class PhotoRecord:
    """What a run computed for a photo. All tasks share it, as they share the photo's masks.

    Attributes:
        source: The photo's path, relative to the output directory.
        source_hash: The SHA-256 of its content.
        source_status: Its size and timestamps, which make hashing it again unnecessary.
        suffixes: Its output files.
        key: Identifies the task, the weights, the settings and the version.
        table_filename: The task's table.
        edits: The hash of each edited file that `row` was computed from, by suffix.
        row: The computed columns.
    """

    source: str
    source_hash: str
    source_status: list[int] | None
    suffixes: list[str] = field(default_factory=list)
    key: str = ""
    table_filename: str = ""
    edits: dict[str, str] = field(default_factory=dict)
    row: Row = field(default_factory=dict)


def get_record(manifest: Manifest, prefix: str) -> PhotoRecord | None:
    """Return the record of the outputs whose names start with `prefix`."""
    values = manifest.records.get(_RECORD_PREFIX + prefix)
    return values and PhotoRecord(**values)


def iterate_records(manifest: Manifest) -> Iterator[tuple[str, PhotoRecord]]:
    """Yield each record with its output prefix."""
    for name, values in manifest.records.items():
        if name.startswith(_RECORD_PREFIX):
            yield name.removeprefix(_RECORD_PREFIX), PhotoRecord(**values)


def to_entry(prefix: str, record: PhotoRecord | None) -> dict[str, Row | None]:
    """Return the entry of `Manifest.records` that stores or deletes a record."""
    return {_RECORD_PREFIX + prefix: vars(record) if record else None}


def get_relative_path(path: Path, directory: Path) -> str:
    """Return `path` relative to `directory`, so that both can be moved or copied together."""
    return os.path.relpath(path, directory) if path.drive == directory.drive else str(path)


def hash_photo(path: Path, record: PhotoRecord | None) -> tuple[str, list[int] | None]:
    """Return `source_hash` and `source_status`, without reading a file that matches `record`."""
    source_status = None
    if os.path.isfile(path):
        status = path.stat()
        source_status = [status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino]
        if record and record.source_status == source_status:
            return record.source_hash, source_status
        if time.time_ns() - max(status.st_mtime_ns, status.st_ctime_ns) < _TIMESTAMP_RESOLUTION_NS:
            source_status = None
    return hash_image_file(path), source_status


def release_outputs(manifest: Manifest, prefix: str, source: str) -> None:
    """Free the output names for new content of the photo `source`. Edited files are backed up.

    If the outputs are those of a photo that is gone, they cannot be computed again, and all are
    backed up.
    """
    if record := get_record(manifest, prefix):
        filenames = [prefix + suffix for suffix in record.suffixes]
        if record.source != source:
            for filename in filenames:
                if os.path.lexists(manifest.directory / filename):
                    manifest.back_up_file(filename)
        manifest.remove_files(filenames)
        manifest.update_entries(records=to_entry(prefix, None))


def move_outputs(manifest: Manifest, prefix: str, new_prefix: str, record: PhotoRecord) -> None:
    """Rename a photo's outputs, including the edited ones."""
    manifest.update_entries(records={"move": [prefix, new_prefix, vars(record)]})
    complete_move(manifest)


def complete_move(manifest: Manifest) -> None:
    """Carry out the move that the manifest announces, which a killed run may have started."""
    if "move" not in manifest.records:
        return
    prefix, new_prefix, values = manifest.records["move"]
    record = PhotoRecord(**values)
    names = {prefix + s: new_prefix + s for s in record.suffixes if prefix != new_prefix}
    for filename, new_filename in names.items():
        path, new_path = manifest.directory / filename, manifest.directory / new_filename
        if path.exists():
            # On macOS and Windows, names that differ only in case are the same file.
            if os.path.lexists(new_path) and not (new_path.exists() and new_path.samefile(path)):
                manifest.remove_files([new_filename])
            manifest.update_entries({new_filename: manifest.hashes.get(filename)})
            new_path.parent.mkdir(parents=True, exist_ok=True)
            path.rename(new_path)
    entries = to_entry(prefix, None) | to_entry(new_prefix, record) | {"move": None}
    manifest.update_entries(dict.fromkeys(names), entries)
