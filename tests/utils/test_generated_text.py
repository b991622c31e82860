"""The merge of generated Markdown with a user's edits."""

import pytest

from retina_nets.utils.generated_text import merge_generated_text

OLD = "---\nlicense: other\ntags:\n- a\n---\n\n# Net\n\nF1 0.5\n\n## Use\n\n```\nx\n\ny\n```\n"
NEW = OLD.replace("0.5", "0.9").replace("- a", "- b")


def strip_manifest(text):
    return text.partition("\n<!--")[0]


def test_unedited_text_is_replaced():
    assert strip_manifest(merge_generated_text(NEW, merge_generated_text(OLD))) == NEW


@pytest.mark.parametrize("line_ending", ["\n", "\r\n"])
@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("## Use", "Approval 114.\n\n## Use"),
        ("# Net", "# Our net"),
        ("## Use\n\n", ""),
        ("x\n\ny", "x\n\nz"),
        ("---\n\n#", "language: de\n---\n\n#"),
    ],
)
def test_edit_survives_repeated_updates(before, after, line_ending):
    text = merge_generated_text(OLD).replace(before, after).replace("\n", line_ending)
    for _ in range(2):
        text = merge_generated_text(NEW, text)
        assert strip_manifest(text) == NEW.replace(before, after)


def test_edited_metadata_takes_precedence():
    existing = merge_generated_text(OLD).replace("- a", "- ours")
    assert strip_manifest(merge_generated_text(NEW, existing)) == NEW.replace("- b", "- ours")


def test_text_without_a_manifest_keeps_all_but_the_previous_text():
    merged = merge_generated_text(NEW, f"{OLD}\nA note", previous=OLD)
    assert strip_manifest(merged) == f"{NEW}\nA note\n"
    assert "F1 0.5" in merge_generated_text(NEW, OLD)
