"""The join of `review.csv` into the table."""

from pathlib import Path

import pytest
from support.study import write_photo

from retina_nets.batch.review import join_verdicts

ROWS = [
    {"name": "007", "photo_id": "p1"},
    {"name": "=Müller, A.png", "photo_id": "p2"},
    {"name": "unreadable.png"},
]
SAVED = 'name,verdict,photo_id\r\n007,accept,p1\r\n"\'=Müller, A.png",reject,p2\r\n'


def join_content(content):
    Path("review.csv").write_bytes(content)
    return join_verdicts(ROWS, Path())


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "content",
    [
        SAVED.encode("utf-8-sig"),
        SAVED.replace("007", "7").encode("cp1252"),
        SAVED.replace("\r\n", "\r").encode("mac_roman"),
        "Review;\n\nVerdict ;Name;note\nAccept; 007\nREJECT;=Müller, A.png;x\n;;\n".encode(),
        "name\tverdict\n007\taccept\n'=Mu\u0308ller, A.png\treject\nunreadable.png\t\n".encode(),
    ],
)
def test_file_from_a_spreadsheet_reads_the_same(content):
    assert join_content(content) == ["accept", "reject", None]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("other.png,accept", "the photo 'other.png' is not in the table"),
        ("unreadable.png,maybe", "the verdict 'maybe' is not one of"),
        ("007,reject,p9", "the photo '007' has changed since its review"),
        ("x,accept,p2", "'x' has both verdicts, and is rejected"),
    ],
)
def test_invalid_line_is_named_and_the_others_are_joined(line, cause):
    with pytest.warns(UserWarning, match=f"review.csv, line 4: {cause}"):
        assert join_content(f"{SAVED}{line}".encode()) == ["accept", "reject", None]


@pytest.mark.parametrize("content", [b"", b"photo,grade\n007,1", SAVED.encode("utf-16")])
def test_unreadable_file_is_named(content):
    with pytest.warns(UserWarning, match="review.csv cannot be read"):
        assert join_content(content) == [None] * 3


def test_verdict_follows_a_renamed_photo(run_study):
    write_photo("photos/a.png", 0)
    write_photo("photos/b.png", 1)
    photo_id = run_study()["a.png"].photo_id
    Path("study/review.csv").write_text(f"name,verdict,photo_id\na.png,reject,{photo_id}")
    Path("photos/a.png").rename("photos/c.png")
    results = {name: (result.verdict, result.valid) for name, result in run_study().items()}
    assert results == {"b.png": (None, True), "c.png": ("reject", False)}
