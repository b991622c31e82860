"""Many photos: directories that can be restarted, reviewed and corrected, and iterables."""

from retina_nets.batch.iterable import predict_batch
from retina_nets.batch.masks import predict_files
from retina_nets.batch.results import BatchResults, FileResult
from retina_nets.batch.study import measure_files

__all__ = ["BatchResults", "FileResult", "measure_files", "predict_batch", "predict_files"]
