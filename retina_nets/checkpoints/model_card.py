"""The model card."""

__lazy_modules__ = ["huggingface_hub"]

import json

import huggingface_hub

from retina_nets.checkpoints.config import LIBRARY_NAME, Config
from retina_nets.checkpoints.metadata import History, Score
from retina_nets.data.datasets import PUBLIC_DATASETS
from retina_nets.utils.formatting import escape_markdown, format_json, format_markdown_table

_TASK = "image-segmentation"
_METRICS = "f1", "auc", "sensitivity", "specificity", "accuracy"
_LIMITATIONS = """\
This is research software, not a medical device. Networks of this kind miss the thinnest vessels,
merge adjacent vessels, lose vessels in blur and glare, and can mark elongated hemorrhages. They
score lower on cameras that they were not trained on. They are for color and red-free fundus photos,
not for angiograms, OCT or ultra-widefield images.
"""


def render_model_card(config: Config, name: str) -> str:
    """Return the card of a checkpoint that `create_model(name)` loads."""
    history = config.history or History("")
    settings = {
        "arguments": config.arguments,
        "preprocessing": config.preprocessing.to_dict(),
        "class_parents": config.class_parents,
    }
    classes = escape_markdown(", ".join(config.class_names))
    sections = [
        f"---\n{_create_metadata(config, history).to_yaml()}\n---\n",
        f"# {escape_markdown(config.architecture)}\n",
        f"Segments photographs of the retina, with {LIBRARY_NAME}. Classes: {classes}.\n",
        "```python\nimport retina_nets\n",
        f"model = retina_nets.create_model({json.dumps(name)})\n"
        'masks = retina_nets.predict(model, "photo.jpg").masks\n```\n',
        *_render_scores(history.scores),
        *_render_training(history),
        f"## Limitations\n\n{_LIMITATIONS}",
        f"## Network\n\n```json\n{format_json(settings)}```\n",
    ]
    return "\n".join(sections)


def _create_metadata(config: Config, history: History) -> huggingface_hub.ModelCardData:
    names = {name for run in history.runs for name in run.datasets}
    datasets = [dataset for dataset in PUBLIC_DATASETS if dataset.name in names]
    results = [
        huggingface_hub.EvalResult(
            _TASK,
            dataset_type=score.dataset,
            dataset_name=score.dataset,
            dataset_config=score.class_name,
            metric_type=metric,
            metric_value=round(score.metrics[metric], 4),
        )
        for score in history.scores
        for metric in _METRICS[:2]
        if metric in score.metrics
    ]
    return huggingface_hub.ModelCardData(
        library_name=LIBRARY_NAME,
        pipeline_tag=_TASK,
        tags=["retina", "fundus", "vessel-segmentation"],
        datasets=[dataset.name for dataset in datasets] or None,
        license="other" if datasets else None,
        license_name="training-data-terms" if datasets else None,
        model_name=config.architecture,
        eval_results=results or None,
    )


def _render_scores(scores: list[Score]) -> list[str]:
    rows = [
        [score.dataset, score.class_name, *map(score.metrics.get, _METRICS), score.protocol]
        for score in scores
    ]
    table = format_markdown_table(["data", "class", *_METRICS, "protocol"], rows)
    return ["## Scores\n", table] if scores else []


def _render_training(history: History) -> list[str]:
    if not history.runs:
        return ["No training is on record.\n"]
    rows = [
        [", ".join(run.datasets), run.photos, run.steps, run.device, round(run.cpu_seconds)]
        for run in history.runs
    ]
    names = {name for run in history.runs for name in run.datasets}
    return [
        "## Training\n\nEach run starts from the previous one. `config.json` has the recipes.\n",
        format_markdown_table(["data", "photos", "steps", "device", "CPU seconds"], rows),
        *(
            f"Run {number} also used model-labelled targets: its starting network labelled the\n"
            "child classes of photos that had no label for them.\n"
            for number, run in enumerate(history.runs, start=1)
            if run.recipe.get("model_labels")
        ),
        "".join(
            f"- **{dataset.name}**: {dataset.citation} Reported terms: {dataset.terms}.\n"
            for dataset in PUBLIC_DATASETS
            if dataset.name in names
        ),
    ]
