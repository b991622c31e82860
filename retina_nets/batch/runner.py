"""The run of a task over the photos of an output directory."""

import json
import os
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from torch import nn
from tqdm import tqdm

from retina_nets.batch.planning import Job, plan_jobs
from retina_nets.batch.processor import PhotoProcessor
from retina_nets.batch.results import BatchResults, FileResult, Row
from retina_nets.batch.segmenter import Segmenter
from retina_nets.batch.task import PROVENANCE_COLUMNS, BatchTask
from retina_nets.inference.options import Options
from retina_nets.inference.predictor import prepare_for_inference
from retina_nets.utils.distributed import ProcessGroup
from retina_nets.utils.files import PathLike, expand_path
from retina_nets.utils.formatting import format_spreadsheet
from retina_nets.utils.output_directory import Manifest, lock_directory
from retina_nets.utils.threads import map_in_threads


def run_batch(
    task: BatchTask,
    model: nn.Module,
    inputs: PathLike | Sequence[PathLike],
    output: PathLike,
    options: Options | None = None,
    *,
    fov: PathLike | None = None,
    overwrite: bool = False,
    progress: bool = False,
) -> BatchResults:
    """Process the photos in `inputs`, and write the table and the other summaries.

    Process 0 plans the jobs and writes the summaries. All processes share the photos.
    """
    directory, options = expand_path(output).resolve(), options or Options()
    paths = [inputs] if isinstance(inputs, str | os.PathLike) else inputs
    with ExitStack() as stack:
        predictor = stack.enter_context(prepare_for_inference(model, options.flips))
        segmenter, group = Segmenter(predictor, options, fov), ProcessGroup(predictor.device)
        plan = None
        if group.rank == 0:
            manifest = stack.enter_context(lock_directory(directory))
            _check_summaries(task, manifest, overwrite)
            plan = plan_jobs(manifest, [Path(os.path.abspath(expand_path(p))) for p in paths])
        job_values, non_image_count = json.loads(group.all_gather_text(json.dumps(plan))[0])
        jobs = [Job(*values) for values in job_values]
        if group.rank > 0:
            manifest = Manifest(directory, group.rank)
        group.barrier()  # No process reads a journal while another appends to it.

        processor = PhotoProcessor(task, segmenter, manifest, {j.path for j in jobs}, overwrite)
        shard = jobs[group.rank :: group.world_size]
        shard_rows = map_in_threads(processor.process_job, shard)
        stack.callback(shard_rows.close)  # After an interrupt, the threads end before the lock.
        is_hidden = not progress or group.rank > 0
        text = json.dumps(list(tqdm(shard_rows, total=len(shard), unit="photo", disable=is_hidden)))
        rows = [row for part in group.all_gather_text(text) for row in json.loads(part)]
        rows.sort(key=lambda row: row["photo"])

        completed_rows = task.complete_rows(rows, directory)
        table = [{column: row.get(column) for column in task.columns} for row in completed_rows]
        if group.rank == 0:
            files = {task.table_filename: format_spreadsheet(table)}
            files |= task.create_summaries(table, directory)
            # A table that was edited during the run is backed up.
            manifest.write_files(files, {"errors": _collect_errors(jobs, rows)}, overwrite=True)
    group.barrier()
    results = BatchResults(
        FileResult(table_row, row.get("is_cached", False))
        for job, row, table_row in zip(jobs, rows, table, strict=True)
        if job.is_requested
    )
    results.non_image_count = non_image_count
    results.other_rows = [row for job, row in zip(jobs, table, strict=True) if not job.is_requested]
    return results


def _check_summaries(task: BatchTask, manifest: Manifest, overwrite: bool) -> None:
    """Fail before the first photo if a summary is protected, unless its entry may be damaged."""
    for filename in task.table_filename, *task.summary_filenames:
        if manifest.damaged_paths and manifest.is_protected(filename):
            manifest.back_up_file(filename)
        elif not overwrite:
            manifest.check_replaceable(filename)


def _collect_errors(jobs: Sequence[Job], rows: Sequence[Row]) -> dict[str, Row]:
    """Return the error rows, which later runs on other inputs repeat."""
    return {
        job.source: {column: row[column] for column in ("status", "error", *PROVENANCE_COLUMNS)}
        for job, row in zip(jobs, rows, strict=True)
        if row["error"]
    }
