"""JSON, CSV and Markdown output that escapes user-supplied text."""

import csv
import io
import json
import re
from collections.abc import Iterable, Mapping, Sequence


def format_json(value: object) -> str:
    """Return strict, indented JSON that ends in a newline."""
    return json.dumps(value, indent=2, allow_nan=False) + "\n"


def format_csv(rows: Sequence[Mapping[str, object]]) -> str:
    """Return CSV in which a spreadsheet evaluates no cell as a formula."""
    buffer = io.StringIO()
    writer = csv.DictWriter(buffer, dict.fromkeys(key for row in rows for key in row))
    writer.writerow({key: _escape_csv_formula(key) for key in writer.fieldnames})
    writer.writerows({key: _escape_csv_formula(row[key]) for key in row} for row in rows)
    return buffer.getvalue()


def format_csv_line(cells: Iterable[object]) -> str:
    """Return one row of `format_csv`, without its line terminator."""
    buffer = io.StringIO()
    csv.writer(buffer).writerow(map(_escape_csv_formula, cells))
    return buffer.getvalue().removesuffix("\r\n")


def format_spreadsheet(rows: Sequence[Mapping[str, object]]) -> str:
    """Return CSV with a byte order mark, without which Excel does not read it as UTF-8."""
    return "\N{BYTE ORDER MARK}" + format_csv(rows)


def _escape_csv_formula(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and re.match(r"\s*[-=+@]", cell) else cell


def escape_markdown(text: str) -> str:
    """Return `text` on one line, with Markdown and HTML metacharacters escaped."""
    return re.sub(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", " ".join(text.split()))


def format_markdown_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Return a Markdown table. Floats have four decimals, and None is an empty cell."""
    return _format_row(header) + "|---" * len(header) + "|\n" + "".join(map(_format_row, rows))


def _format_row(cells: Sequence[object]) -> str:
    return f"| {' | '.join(map(_format_cell, cells))} |\n"


def _format_cell(cell: object) -> str:
    if isinstance(cell, float):
        return f"{cell:.4f}"
    return "" if cell is None else escape_markdown(str(cell))
