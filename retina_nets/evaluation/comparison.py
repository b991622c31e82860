"""The result of `compare`, as Markdown, CSV and LaTeX."""

from dataclasses import dataclass
from typing import NamedTuple

from retina_nets.utils.files import PathLike, expand_path
from retina_nets.utils.formatting import escape_markdown, format_csv, format_markdown_table
from retina_nets.utils.output_directory import lock_directory

_LATEX_ESCAPES = str.maketrans(
    {character: rf"\{character}" for character in "#$%&_{}"}
    | {character: f"{{{character}}}" for character in "[]*"}  # `\\` would read them as arguments.
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "±": r"$\pm$",
        "\N{MINUS SIGN}": "$-$",
    }
)


class Estimate(NamedTuple):
    """One metric of one method. A value that is undefined is None.

    Attributes:
        mean: The mean of the runs' pooled metrics.
        std: Their sample standard deviation.
        difference: `mean` minus that of the first method.
        lower: The lower bound of the difference's paired 95% interval.
        upper: Its upper bound.
    """

    mean: float | None
    std: float | None = None
    difference: float | None = None
    lower: float | None = None
    upper: float | None = None


class ComparisonRow(NamedTuple):
    """The estimates, by metric, of one method on one class of one data set."""

    dataset: str
    class_name: str
    method: str
    run_count: int
    estimates: dict[str, Estimate]


@dataclass(frozen=True)
class Comparison:
    """The result of `compare`.

    Attributes:
        rows: One for each data set, class and method.
        protocols: The protocol of each data set.
    """

    rows: list[ComparisonRow]
    protocols: dict[str, str]

    def to_markdown(self) -> str:
        """Return the table, followed by its legend and the protocols."""
        header, *rows = self._format_cells()
        notes = "".join(f"- {escape_markdown(note)}\n" for note in self._list_notes())
        return f"{format_markdown_table(header, rows)}\n{notes}"

    def to_csv(self) -> str:
        """Return the table with unrounded numbers, one in each column."""
        return format_csv(
            [
                {"data": row.dataset, "class": row.class_name, "method": row.method}
                | {"runs": row.run_count}
                | {
                    f"{metric}_{key}": value
                    for metric, estimate in row.estimates.items()
                    for key, value in estimate._asdict().items()
                }
                | {"protocol": self.protocols[row.dataset]}
                for row in self.rows
            ]
        )

    def to_latex(self) -> str:
        """Return a `tabular` for booktabs, with the legend and protocols in comments."""
        cells = self._format_cells()
        header, *rows = (" & ".join(map(_escape_latex, row)) + r" \\" for row in cells)
        lines = [
            *(f"% {_escape_latex(note)}" for note in self._list_notes()),
            rf"\begin{{tabular}}{{lll{'r' * (len(cells[0]) - 3)}}}",
            *(r"\toprule", header, r"\midrule", *rows, r"\bottomrule"),
            r"\end{tabular}",
        ]
        return "\n".join(lines) + "\n"

    def save(self, output_directory: PathLike, *, overwrite: bool = False) -> None:
        """Write `comparison.md`, `comparison.csv` and `comparison.tex`, as `Report.save` does."""
        files = {
            "comparison.md": self.to_markdown(),
            "comparison.csv": self.to_csv(),
            "comparison.tex": self.to_latex(),
        }
        with lock_directory(expand_path(output_directory)) as manifest:
            manifest.write_files(files, overwrite=overwrite)

    def _format_cells(self) -> list[list[str]]:
        """Return the header and the rows as unescaped text."""
        has_differences = len({row.method for row in self.rows}) > 1
        table = [["data", "class", "method", "runs"]]
        table += [[r.dataset, r.class_name, r.method, str(r.run_count)] for r in self.rows]
        for metric in self.rows[0].estimates:
            digits = 1 if metric == "betti0_error" else 4
            column = [(metric, "difference")]
            column += [_format_estimate(row.estimates[metric], digits) for row in self.rows]
            for cells, pair in zip(table, column, strict=True):
                cells += pair if has_differences else pair[:1]
        return table

    def _list_notes(self) -> list[str]:
        legend = (
            "A score is the mean ± the standard deviation over runs. A difference is the method "
            f"minus {self.rows[0].method}, with its paired 95% interval."
        )
        return [legend, *(f"On {name}: {protocol}." for name, protocol in self.protocols.items())]


def _format_estimate(estimate: Estimate, digits: int) -> tuple[str, str]:
    mean, std, difference, lower, upper = (
        "" if value is None else f"{value:z.{digits}f}".replace("-", "\N{MINUS SIGN}")
        for value in estimate
    )
    return mean + (std and f" ± {std}"), difference + (lower and f" ({lower} to {upper})")


def _escape_latex(text: str) -> str:
    return " ".join(text.split()).translate(_LATEX_ESCAPES)
