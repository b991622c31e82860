"""The review page of a study."""

__lazy_modules__ = ["jinja2"]

import os
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import quote

import jinja2

from retina_nets.batch.results import Row
from retina_nets.batch.task import PROVENANCE_COLUMNS
from retina_nets.batch.views import GEOMETRY_SUFFIX, PREVIEW_SUFFIX
from retina_nets.measurement import VESSEL_COLUMNS

_PAGE_DIRECTORY = Path(__file__).with_name("page")


def render_report(rows: Sequence[Row]) -> str:
    """Return one HTML file with the table's values. It has no absolute path."""
    omitted = "photo", "output_prefix", *PROVENANCE_COLUMNS
    columns = [column for column in rows[0] if column not in omitted]
    # The reasons are half of a row's size, and few are distinct.
    reason_indices = {
        text: i for i, text in enumerate(dict.fromkeys(row["missing"] for row in rows))
    }
    rows = [row | {"missing": reason_indices[row["missing"]]} for row in rows]
    study = {
        "missing": list(reason_indices),
        "columns": [*columns, "url"],
        "rows": [
            [*map(row.get, columns), quote(os.fsencode(row["output_prefix"] or ""))] for row in rows
        ],
        "vesselColumns": VESSEL_COLUMNS,
        "previewSuffix": PREVIEW_SUFFIX,
        "geometrySuffix": GEOMETRY_SUFFIX,
    }
    provenances = {
        # The name of a local checkpoint is "local-dir:" and its path.
        (row["model"].partition("local-dir:")[0], row["weights"], row["version"], row["settings"])
        for row in rows
        if row["model"]
    }
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_PAGE_DIRECTORY), autoescape=True
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    template = environment.get_template("report.html.jinja")
    return template.render(study=study, provenances=sorted(provenances))
