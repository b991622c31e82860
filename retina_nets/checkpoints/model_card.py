"""The model card."""

__lazy_modules__ = ["huggingface_hub"]

import json

import huggingface_hub

from retina_nets.checkpoints.config import LIBRARY_NAME, Config
from retina_nets.checkpoints.metadata import History, Run, Score
from retina_nets.data.datasets import PUBLIC_DATASETS
from retina_nets.utils.formatting import escape_markdown, format_json, format_markdown_table

_TASK = "image-segmentation"
_METRICS = "f1", "auc", "sensitivity", "specificity", "accuracy"
_SUBJECTS = {"fundus": "photographs of the retina", "generic": "thin structures in images"}
_TAGS = {"fundus": ["retina", "fundus", "vessel-segmentation"], "generic": None}
_LIMITATIONS = {
    "fundus": """\
This is research software, not a medical device. Networks of this kind miss the thinnest vessels,
merge adjacent vessels, lose vessels in blur and glare, and can mark elongated hemorrhages. They
score lower on cameras that they were not trained on. They are for color and red-free fundus photos,
not for angiograms, OCT or ultra-widefield images.
""",
    "generic": """\
This is research software, not a medical device. Images are not resized, so they must have the
scale of the training images.
""",
}


def render_model_card(config: Config, name: str, is_registered: bool = True) -> str:
    """Return the card of the checkpoint `name`, which loads by name alone if `is_registered`."""
    domain = config.preprocessing.domain
    loading = f"model = retina_nets.create_model({json.dumps(name)})\n"
    if not is_registered:
        loading = (
            "network = ...  # A new instance of the module that was trained\n"
            f"model = retina_nets.from_pretrained({json.dumps(name)}, network=network)\n"
        )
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
        f"Segments {_SUBJECTS[domain]}, with {LIBRARY_NAME}. Classes: {classes}.\n",
        "```python\nimport retina_nets\n",
        f'{loading}masks = retina_nets.predict(model, "photo.jpg").masks\n```\n',
        *_render_scores(history.scores),
        *_render_training(history),
        f"## Limitations\n\n{_LIMITATIONS[domain]}",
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
        tags=_TAGS[config.preprocessing.domain],
        datasets=[dataset.name for dataset in datasets] or None,
        # The Hub pairs `license_name` with a link. The card lists each data set's terms instead.
        license="other" if datasets else None,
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
            f"Run {number} {note}\n"
            for number, run in enumerate(history.runs, start=1)
            for note in _list_run_notes(run)
        ),
        "".join(
            f"- **{dataset.name}**: {dataset.citation} Reported terms: {dataset.terms}.\n"
            for dataset in PUBLIC_DATASETS
            if dataset.name in names
        ),
    ]


def _list_run_notes(run: Run) -> list[str]:
    notes = [f"used the loss function {escape_markdown(run.loss)}."] if run.loss else []
    if run.model_labelled_classes:
        classes = escape_markdown(", ".join(run.model_labelled_classes))
        notes.append(
            f"also used model-labelled targets: its starting network's output for {classes}."
        )
    elif run.recipe.get("model_labels"):
        notes.append(
            "also used model-labelled targets: its starting network labelled the\n"
            "child classes of photos that had no label for them."
        )
    if run.recipe.get("trains") == "fovea_network":
        notes.append(
            "trained only the fovea network, on IDRiD's centers and on model-labelled regions in\n"
            "training photos of DeepDRiD (Liu et al., Patterns, 2022; reported terms: "
            "CC BY-SA 4.0)."
        )
    return notes
