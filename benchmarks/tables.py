"""Copy `benchmarks/results` into the README and the manual: `python -m benchmarks.tables`."""

import re
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy.stats import t as student_t

from benchmarks.accuracy.ablations import ABLATIONS
from benchmarks.storage import Rows, load_rows
from retina_nets.data.datasets import PUBLIC_DATASETS

REPOSITORY_ROOT = Path(__file__).parents[1]
PAGES = [REPOSITORY_ROOT / "README.md", *sorted((REPOSITORY_ROOT / "docs").glob("*.md"))]
_BLOCK = re.compile(r"(<!-- table (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)


def _format_rows(title: str, rows: Rows, number_format: str = ".3f") -> str:
    def format_cell(value: Any) -> str:
        if not isinstance(value, float):
            return str(value)
        return format(value, number_format if value < 100 else ".0f")

    if not rows:
        return "No results are recorded.\n"
    columns = list(dict.fromkeys(key for row in rows.values() for key in row))
    lines = [
        [name, *(format_cell(row.get(key, "")) for key in columns)] for name, row in rows.items()
    ]
    header, *body = (f"| {' | '.join(cells)} |\n" for cells in ([title, *columns], *lines))
    return header + "|---" * (len(columns) + 1) + "|\n" + "".join(body)


def _format_results(name: str, title: str, number_format: str = ".3f", pattern: str = "") -> str:
    """Format the rows of one file whose names match `pattern`."""
    rows = {
        key: row
        for key, row in load_rows(name).items()
        if key != "environment" and re.search(pattern, key)
    }
    return _format_rows(title, rows, number_format)


def _format_scores(pattern: str, metrics: Sequence[str]) -> str:
    rows = {
        f"`{name}`": {
            key.removesuffix(", vessel"): " / ".join(
                f"{scores[metric]:.{3 + (metric == 'auc')}f}" for metric in metrics
            )
            for key, scores in row.items()
            if re.fullmatch(r"(DRIVE|STARE|CHASE_DB1|HRF|FIVES), vessel", key)
        }
        for name, row in sorted(
            load_rows("weights").items(), key=lambda item: "general" not in item[0]
        )
        if re.search(pattern, name)
    }
    return _format_rows("weights", rows)


def _format_single_set_scores() -> str:
    rows: Rows = {}
    for name, row in load_rows("weights").items():
        architecture, _, tag = name.partition(".")
        if len(row) == 1:
            (scores,) = row.values()
            rows.setdefault(f"`{architecture}`", {})[f"`.{tag}`"] = (
                f"{scores['f1']:.3f} / {scores['auc']:.4f}"
            )
    return _format_rows("network", rows)


def _format_anatomy_scores() -> str:
    rows: Rows = {}
    for key, scores in load_rows("weights")["dt_net.anatomy"].items():
        dataset, class_name = key.split(", ")
        if class_name != "vessel":
            rows.setdefault(dataset, {})[class_name] = scores["f1"]
    for column, values in load_rows("class_accuracy").items():
        for dataset, value in values.items():
            rows[dataset][column] = value
    return _format_rows("data", rows)


def _format_unseen_cameras() -> str:
    rows = {}
    for name, row in load_rows("unseen_cameras").items():
        row["mean"] = {key: np.mean([s[key] for s in row.values()]) for key in ("f1", "cl_dice")}
        rows[name] = {dataset: f"{s['f1']:.3f} / {s['cl_dice']:.3f}" for dataset, s in row.items()}
    return _format_rows("network", rows)


def _format_credits() -> str:
    rows = {
        cls.name: {"makers and labellers": cls.citation, "terms": cls.terms}
        for cls in PUBLIC_DATASETS
    }
    return _format_rows("set", rows)


def format_paired_interval(differences: Iterable[float]) -> str:
    """Return the mean, and the half-width of its 95% t-interval if there are several values."""
    values = np.array(list(differences))
    if len(values) < 2:
        return "".join(f"{value:+.2f}" for value in values)
    margin = student_t.ppf(0.975, len(values) - 1) * values.std(ddof=1) / np.sqrt(len(values))
    return f"{values.mean():+.2f} ± {margin:.2f}"


def _format_ablations() -> str:
    """Format one table for each run length."""
    runs = list(load_rows("ablations").values())
    return "\n".join(
        _format_rows(
            f"{step_count:,} steps",
            _compare_ablations([run for run in runs if run["steps"] == step_count]),
            ".2f",
        )
        for step_count in sorted({run["steps"] for run in runs})
    )


def _compare_ablations(runs: Sequence[dict[str, Any]]) -> Rows:
    runs_by_row = {
        name: {run["seed"]: run for run in runs if run["row"] == name} for name in ABLATIONS
    }
    rows = {}
    for name, by_seed in runs_by_row.items():
        if not by_seed:
            continue
        baseline_name = ABLATIONS[name].baseline or ""
        baseline = runs_by_row.get(baseline_name, {})
        rows[name] = row = {"seeds": len(by_seed), "baseline": baseline_name}
        for metric in ("f1", "auc"):
            row[metric.upper()] = 100 * float(np.mean([run[metric] for run in by_seed.values()]))
            row[f"Δ{metric.upper()}"] = format_paired_interval(
                100 * (by_seed[seed][metric] - baseline[seed][metric])
                for seed in by_seed.keys() & baseline.keys()
            )
    return rows


TABLES: dict[str, Callable[[], str]] = {
    "models": partial(_format_scores, "general|anatomy", ["f1"]),
    "general": partial(_format_scores, "general|anatomy", ["f1", "auc"]),
    "credits": _format_credits,
    "single_set": _format_single_set_scores,
    "anatomy": _format_anatomy_scores,
    "unseen_cameras": _format_unseen_cameras,
    "ablations": _format_ablations,
    "changed_photos": partial(_format_results, "changed_photos", "data"),
    "stability": partial(_format_results, "stability", "field"),
    "fovea": partial(_format_results, "fovea", "photo"),
    "study": partial(_format_results, "study", "photo", ".4g"),
    "measurements": partial(_format_results, "measurements", "field"),
    "repeatability": partial(_format_results, "repeatability", "field", ".3g"),
    "quality": partial(_format_results, "quality", "weights"),
    "gradable": partial(_format_results, "gradable", "weights"),
    "deepdrid": partial(_format_results, "deepdrid", "grade"),
    "operator": partial(_format_results, "speed_operator", "pass", ".2f", "^[^,]*$"),
    "layers": partial(_format_results, "speed_layers", "layer", ".1f", "^(?!nn)"),
    "networks": partial(_format_results, "speed_networks", "network", ".3g"),
    "predict": partial(_format_results, "speed_predict", "call", ".3f", "^(?!measure)|2048"),
    "startup": partial(_format_results, "speed_startup", "process", ".2f"),
    "directories": partial(_format_results, "speed_directories", "photos", ".4g"),
}


def update_tables(page: str) -> str:
    """Return a Markdown page with each `<!-- table NAME -->` block regenerated."""
    return _BLOCK.sub(lambda match: f"{match[1]}\n{TABLES[match[2]]()}\n{match[3]}", page)


if __name__ == "__main__":
    for path in PAGES:
        path.write_text(update_tables(path.read_text("utf-8")), "utf-8")
