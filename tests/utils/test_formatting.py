"""Escaping of users' text in CSV."""

import pytest

from retina_nets.utils.formatting import format_csv, format_csv_line


@pytest.mark.parametrize("text", ["=A1", "+1", "-1", "@SUM(A1)", " =A1"])
def test_formula_stays_text_and_a_number_stays_a_number(text):
    assert format_csv_line([text, -1.5]) == f"'{text},-1.5"
    assert format_csv([{text: text, "b": -1.5}]) == f"'{text},b\r\n'{text},-1.5\r\n"
