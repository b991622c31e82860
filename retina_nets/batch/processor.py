"""The processing of one photo of a directory."""

import hashlib
import json
import os
from collections.abc import Collection, Mapping
from dataclasses import asdict, replace
from pathlib import Path

from retina_nets.batch.planning import Job
from retina_nets.batch.records import PhotoRecord, get_record, hash_photo, release_outputs, to_entry
from retina_nets.batch.results import Row
from retina_nets.batch.saved_files import apply_edits, create_encoders, is_editable
from retina_nets.batch.segmenter import Segmenter
from retina_nets.batch.task import BatchTask
from retina_nets.data.decoding import decode_file
from retina_nets.data.reading import hash_pixels, read_photo
from retina_nets.errors import RetinaNetsError
from retina_nets.utils.output_directory import Manifest
from retina_nets.version import __version__

# The settings of an earlier input, such as its camera's scale, may differ from this run's.
_PENDING_ROW = {"status": "pending", "reason": "not up to date: run the command on its input again"}


class PhotoProcessor:
    """Turns a job into its output files and its row. Several threads may share it."""

    def __init__(
        self,
        task: BatchTask,
        segmenter: Segmenter,
        manifest: Manifest,
        input_paths: Collection[str],
        overwrite: bool,
    ) -> None:
        self.task, self.segmenter, self.manifest = task, segmenter, manifest
        self.input_paths, self.overwrite = input_paths, overwrite
        model, fov = segmenter.predictor.model, segmenter.fov
        settings = asdict(segmenter.options) | {"fov": None if fov is None else hash_pixels(fov)}
        self.provenance = {
            "model": model.name,
            "weights": model.compute_digest()[:16],
            "version": __version__,
            "settings": json.dumps(settings),
        }
        identity = self.provenance | {"model": None}, model.class_names, task.microns_per_pixel
        self.key = hashlib.sha256(json.dumps(identity).encode()).hexdigest()

    def process_job(self, job: Job) -> Row:
        """Return the job's row. Any failure gives an error row, so that the run continues."""
        row = {"photo": job.path, "name": job.name, "error": ""}
        if not job.is_requested and job.source in self.manifest.records.get("errors", {}):
            return row | dict(self.manifest.records["errors"][job.source])
        try:
            return row | self._update_outputs(job)
        except Exception as error:
            is_expected = isinstance(error, RetinaNetsError | OSError)
            cause = str(error) if is_expected else f"{type(error).__name__}: {error}"
            # The review page shows the message, and must not contain an absolute path.
            cause = cause.removeprefix(f"{job.path}: ").replace(job.path, job.name)
            cause = cause.replace(os.path.join(self.manifest.directory, ""), "")
            return row | self.provenance | {"status": "error", "error": f"{job.name}: {cause}"}

    def _update_outputs(self, job: Job) -> Row:
        if (prefix := job.prefix) is None:
            raise RetinaNetsError("its output names collide with another photo's: rename it")
        stored = get_record(self.manifest, prefix)
        source_hash, source_status = hash_photo(Path(job.path), stored)
        record = PhotoRecord(job.source, source_hash, source_status)
        if stored and stored.source_hash == source_hash:
            record = replace(stored, source=job.source, source_status=source_status)
        # For an earlier input, the files are those that its own run wrote.
        suffixes = self.task.suffixes if job.is_requested else record.suffixes
        edits, is_complete = self._inspect_files(prefix, suffixes, record)
        is_cached = (
            is_complete
            and (record.table_filename, record.edits) == (self.task.table_filename, edits)
            and (
                not job.is_requested or (record.key == self.key and not (edits and self.overwrite))
            )
        )
        if is_cached:
            if record != stored:
                self.manifest.update_entries(records=to_entry(prefix, record))
        elif job.is_requested:
            record = replace(record, edits={} if self.overwrite else edits)
            record = self._write_outputs(job.path, prefix, record, stored)
        else:
            return _PENDING_ROW
        return (
            record.row
            | (self.provenance if job.is_requested else {})
            | {
                "status": "edited" if record.edits else "done",
                "edits": " ".join(Path(suffix).stem[1:] for suffix in record.edits),
                "output_prefix": prefix,
                "photo_id": f"p{source_hash[:12]}",  # A spreadsheet could read digits as a number.
                "is_cached": is_cached,
            }
        )

    def _inspect_files(
        self, prefix: str, suffixes: Collection[str], record: PhotoRecord
    ) -> tuple[dict[str, str], bool]:
        """Return the hashes of the edited files, and whether all the others are as written."""
        edits, is_complete = {}, True
        for suffix in suffixes:
            expected = self.manifest.hashes.get(prefix + suffix, [])
            digest = (
                self.manifest.compute_hash(prefix + suffix) if suffix in record.suffixes else None
            )
            if digest and digest not in expected and is_editable(suffix):
                edits[suffix] = digest
            elif [digest] != expected[:1]:
                is_complete = False
        return edits, is_complete

    def _write_outputs(
        self, path: str, prefix: str, record: PhotoRecord, stored: PhotoRecord | None
    ) -> PhotoRecord:
        """Compute and write a photo's files. A failed computation leaves them unchanged."""
        manifest = self.manifest
        # Files that only an earlier run requested are updated too, so that all outputs agree.
        other_suffixes = [
            suffix
            for suffix in (stored.suffixes if stored else ())
            if [manifest.compute_hash(prefix + suffix)] == manifest.hashes.get(prefix + suffix)
        ]
        row, files = self._compute_outputs(
            path,
            {suffix: manifest.directory / (prefix + suffix) for suffix in record.edits},
            dict.fromkeys([*self.task.suffixes, *other_suffixes]),
        )
        for suffix in files:
            if str(manifest.directory / (prefix + suffix)) in self.input_paths:
                raise RetinaNetsError(f"its output {prefix}{suffix} would replace an input")
        if stored and stored.source_hash != record.source_hash:
            release_outputs(manifest, prefix, record.source)
        for suffix in record.suffixes:
            if suffix in files and manifest.is_protected(prefix + suffix):
                manifest.back_up_file(prefix + suffix)
        record = replace(
            record,
            suffixes=list(dict.fromkeys([*record.suffixes, *files])),
            key=self.key,
            table_filename=self.task.table_filename,
            row=row | self.provenance,
        )
        manifest.write_files(
            {prefix + suffix: content for suffix, content in files.items()},
            to_entry(prefix, record),
            overwrite=self.overwrite,
        )
        return record

    def _compute_outputs(
        self, path: str, edited_paths: Mapping[str, Path], suffixes: Collection[str]
    ) -> tuple[Row, dict[str, bytes]]:
        image = decode_file(path)
        with self.segmenter.segment_image(image, path) as prediction:
            if scale := self.task.microns_per_pixel:
                prediction = replace(prediction, microns_per_pixel=scale)
            photo, prediction = read_photo(image), apply_edits(prediction, edited_paths)
            try:
                row, task_encoders = self.task.describe_photo(photo, prediction)
            except RetinaNetsError as error:
                for edited_path in edited_paths.values():
                    error.args = (f"{error}; {edited_path} was edited",)
                raise
            encoders = create_encoders(photo, prediction) | task_encoders
            quality = prediction.quality
            return row | asdict(quality) | {"estimated_f1": round(quality.estimated_f1, 4)}, {
                suffix: encoders[suffix]()
                for suffix in suffixes
                if suffix in encoders and suffix not in edited_paths
            }
