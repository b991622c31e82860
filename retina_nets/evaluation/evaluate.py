"""`evaluate`: the scores of a method on a data set, under a named protocol."""

from retina_nets.data.datasets import Split
from retina_nets.data.datasets.adapter import DataSource, get_single_dataset, list_datasets
from retina_nets.data.labels import LabelValues
from retina_nets.evaluation.report import Report
from retina_nets.evaluation.scoring import ScoringSettings, score_methods
from retina_nets.evaluation.sources import Method
from retina_nets.inference.options import DEFAULT_THRESHOLD, Options
from retina_nets.utils.extras import require_extra
from retina_nets.utils.files import PathLike, expand_path
from retina_nets.utils.output_directory import lock_directory


def evaluate(
    model: Method,
    data: DataSource,
    *,
    compare: Method | None = None,
    split: Split = "test",
    fov_masks: PathLike | None = None,
    label_values: LabelValues | None = None,
    prediction_values: LabelValues | None = None,
    domain: str | None = None,
    whole_frame: bool = False,
    threshold: float = DEFAULT_THRESHOLD,
    flips: bool = False,
    include_seen: bool = False,
    device: str | None = None,
    output: PathLike | None = None,
    overwrite: bool = False,
    progress: bool = False,
) -> Report:
    """Score a method at each photo's own resolution, on every class that has a label.

    Args:
        model: A network, a name for `create_model`, a directory of predictions, or a function
            from an RGB array to an (H, W) probability or mask. For several classes, the function
            returns (classes, H, W) or a dictionary.
        data: One directory, or one torch `Dataset` as in `train`.
        compare: A second method, for a paired comparison on the same images.
        split: The images of a public set's directory to score.
        fov_masks: A directory of masks. They only select the pixels that are counted.
        label_values: As in `VesselDataset`.
        prediction_values: The same kind of mapping, for prediction files with several classes.
        domain: With `generic`, no field of view is detected. The default is `generic` if a network
            has that domain, and `fundus` otherwise.
        whole_frame: Also count the pixels outside the field of view.
        threshold: The probability above which a pixel belongs to a class.
        flips: Passed to `predict`.
        include_seen: Score the photos that a model was trained on, instead of leaving them out.
        device: The device for a model that is given by name. The default is the CPU.
        output: A directory for the report's files and for the error maps.
        overwrite: Back up and replace files there that were edited or are not in the manifest.
        progress: Show a progress bar.

    Returns:
        The report.

    Raises:
        RetinaNetsError: A file or a prediction is invalid, or no photo is left to score.

    Example:
        >>> report = evaluate(lambda rgb: rgb[..., 1] < 90, "DRIVE")  # doctest: +SKIP
        >>> report.metrics["f1"], report.metrics["auc"]  # doctest: +SKIP
    """
    require_extra("evaluate")
    options = Options(flips=flips, threshold=threshold)
    settings = ScoringSettings(
        options, prediction_values, domain, whole_frame, include_seen, device, progress
    )
    class_names = getattr(model, "class_names", None)
    dataset = get_single_dataset(
        list_datasets(data, split, fov_masks, None, label_values, class_names)
    )
    methods = [model] if compare is None else [model, compare]
    if output is None:
        return score_methods(methods, dataset, settings)[0]
    with lock_directory(expand_path(output)) as manifest:
        report, error_maps = score_methods(methods, dataset, settings, draws_errors=True)
        manifest.write_files(report.render_files() | error_maps, overwrite=overwrite)
    return report
