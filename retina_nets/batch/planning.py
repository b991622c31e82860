"""The photos of a directory's table, and the assignment of their outputs."""

import os
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from retina_nets.batch.discovery import InputFile, find_inputs, select_unique_names
from retina_nets.batch.records import (
    PhotoRecord,
    complete_move,
    get_relative_path,
    hash_photo,
    iterate_records,
    move_outputs,
    release_outputs,
)
from retina_nets.errors import ImageError
from retina_nets.utils.output_directory import Manifest
from retina_nets.utils.threads import map_in_threads


class Job(NamedTuple):
    """One row of the table.

    Attributes:
        path: The photo's absolute path.
        source: Its path relative to the output directory.
        name: Its path relative to its input, which is unique in the table.
        prefix: The start of its output files' names, or None if every choice collides.
        is_requested: False if it is only among the inputs of earlier runs.
    """

    path: str
    source: str
    name: str
    prefix: str | None
    is_requested: bool


def plan_jobs(manifest: Manifest, inputs: Sequence[Path]) -> tuple[list[Job], int]:
    """Return a job for each photo in all inputs that the directory was given, ordered by path.

    The outputs of renamed photos are renamed. The second value is the count of the files in
    `inputs` that are not photos.
    """
    complete_move(manifest)
    directory, recorded_inputs = manifest.directory, manifest.records.get("inputs", [])
    earlier_inputs = [Path(os.path.normpath(directory / path)) for path in recorded_inputs]
    files, non_image_count = find_inputs(inputs, filter(os.path.exists, earlier_inputs))
    new_inputs = [get_relative_path(path, directory) for path in inputs if os.path.exists(path)]
    manifest.update_entries(records={"inputs": list(dict.fromkeys(recorded_inputs + new_inputs))})

    sources = {file: get_relative_path(file.path, directory) for file in files}
    prefixes = _assign_prefixes(manifest, sources)
    names = select_unique_names(files, InputFile.list_names)
    jobs = [
        Job(
            str(file.path),
            sources[file],
            name or file.list_names()[0],
            prefixes[file],
            file.is_requested,
        )
        for file, name in zip(files, names, strict=True)
    ]
    return jobs, non_image_count


def _assign_prefixes(
    manifest: Manifest, sources: dict[InputFile, str]
) -> dict[InputFile, str | None]:
    """A photo keeps its prefix, also after a new photo collides with it or its input is moved."""
    files, records = list(sources), dict(iterate_records(manifest))
    unique_prefixes = select_unique_names(files, InputFile.list_output_prefixes)
    prefixes = dict(zip(files, unique_prefixes, strict=True))
    recorded_prefixes = {record.source: prefix for prefix, record in records.items()}
    owners = {}
    for file in files:
        if (prefix := recorded_prefixes.get(sources[file])) in file.list_output_prefixes():
            prefixes[file], owners[prefix] = prefix, file

    moves: dict[str, tuple[str, PhotoRecord]] = {}
    for file, prefix in _match_moved_photos(files, records, owners).items():
        if prefix not in owners and prefix in file.list_output_prefixes():
            prefixes[file] = prefix
        if new_prefix := prefixes[file]:
            moves[prefix] = new_prefix, replace(records[prefix], source=sources[file])
    while moves:
        prefix, (new_prefix, record) = moves.popitem()
        if new_prefix in moves:  # Two photos were swapped, or a series was renumbered.
            temporary_prefix = f"{new_prefix}.moving"
            move_outputs(manifest, new_prefix, temporary_prefix, moves[new_prefix][1])
            moves[temporary_prefix] = moves.pop(new_prefix)
        if new_prefix != prefix:
            release_outputs(manifest, new_prefix, record.source)
        move_outputs(manifest, prefix, new_prefix, record)
    return prefixes


def _match_moved_photos(
    files: Sequence[InputFile], records: dict[str, PhotoRecord], owners: dict[str, InputFile]
) -> dict[InputFile, str]:
    """Return, for photos without a current record, an unused record that has their content."""
    own_records = {file: records[prefix] for prefix, file in owners.items()}

    def compute_hash(file: InputFile) -> str | None:
        with suppress(ImageError):
            return hash_photo(file.path, own_records.get(file))[0]
        return None

    hashes = dict(zip(own_records, map_in_threads(compute_hash, own_records), strict=True))
    current = {file for file, record in own_records.items() if hashes[file] == record.source_hash}
    unused = defaultdict(list)
    for prefix, record in records.items():
        if owners.get(prefix) not in current:
            unused[record.source_hash].append(prefix)
    candidates = [file for file in files if unused and file not in current]
    hashes = dict(zip(candidates, map_in_threads(compute_hash, candidates), strict=True))
    matches = {}
    for is_name_required in (True, False):  # Copies of one photo keep their own records.
        for file in candidates:
            available = [] if file in matches else unused[hashes[file] or ""]
            for prefix in available:
                if not is_name_required or prefix in file.list_output_prefixes():
                    matches[file] = prefix
                    available.remove(prefix)
                    break
    return matches
