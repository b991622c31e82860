"""The loop over the photos of `predict_files` and `measure_files`.

No result is ever deleted. A file is replaced only if we wrote it and it is unchanged, unless
`overwrite` is set. One run holds the output directory at a time.
"""

import json
import os
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from torch import nn
from tqdm import tqdm

from retina_nets.inference.batch.discovery import assign_output_names, find_inputs
from retina_nets.inference.batch.old_directory import OutputRecord, lock_directory
from retina_nets.inference.batch.processor import PhotoProcessor
from retina_nets.inference.batch.records import Row, iterate_records
from retina_nets.inference.batch.task import BatchTask
from retina_nets.inference.options import Options
from retina_nets.inference.predictor import prepare_for_inference
from retina_nets.utils.distributed import ProcessGroup
from retina_nets.utils.files import PathLike, expand_path
from retina_nets.utils.formatting import format_json
from retina_nets.utils.threads import map_in_threads


class BatchResults[T](list[T]):
    """The result of each photo, and the `non_image_count` of the input directories."""

    non_image_count = 0


def run_batch(
    task: BatchTask,
    model: nn.Module,
    inputs: PathLike | Sequence[PathLike],
    output: PathLike,
    options: Options,
    *,
    fov: PathLike | None,
    overwrite: bool,
    progress: bool,
) -> BatchResults[Row]:
    """Process every photo in `inputs`, write the summaries, and return this run's rows."""
    directory = expand_path(output)
    paths = [inputs] if isinstance(inputs, str | os.PathLike) else inputs
    with ExitStack() as stack:
        predictor = stack.enter_context(prepare_for_inference(model, options.flips))
        group = ProcessGroup(predictor.device)
        processor = PhotoProcessor(task, predictor, directory, options, fov, overwrite)
        files, non_image_count = find_inputs([expand_path(path) for path in paths])
        if group.rank == 0:
            stack.enter_context(lock_directory(directory))
        summaries = OutputRecord(directory, f"summaries/{task.name}")
        for filename in () if overwrite else task.summary_filenames:
            summaries.check_replaceable(filename)
        jobs = list(assign_output_names(files, processor.is_recorded).items())
        processor.input_paths = {file.path for file in files}
        group.barrier()  # Every process has assigned the names before any writes.
        shard = jobs[group.rank :: group.world_size]
        local_rows = map_in_threads(lambda job: processor.process_file(*job), shard)
        is_hidden = not progress or group.rank > 0
        text = format_json(
            list(tqdm(local_rows, total=len(shard), unit="photo", disable=is_hidden))
        )
        rows = BatchResults(row for part in group.all_gather_text(text) for row in json.loads(part))
        rows.sort(key=lambda row: row["photo"])
        rows.non_image_count = non_image_count
        if group.rank == 0:
            contents = task.create_summaries(
                _merge_result_rows(directory, task.name, rows), directory
            )
            summaries.write_files(
                dict(zip(task.summary_filenames, contents, strict=True)), overwrite=overwrite
            )
        group.barrier()
    return rows


def _merge_result_rows(directory: Path, task_name: str, rows: Sequence[Row]) -> list[Row]:
    """Return `rows`, and the rows of the other photos that earlier runs wrote to `directory`."""
    recorded = [record.content["row"] for record in iterate_records(directory, task_name)]
    by_photo = {row["photo"]: row for row in (*recorded, *rows)}
    return [by_photo[photo] for photo in sorted(by_photo)]
