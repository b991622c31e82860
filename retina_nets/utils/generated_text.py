"""Markdown that this library generates and a user may edit, such as a model card.

The rule is that of `output_directory`: only content whose hash is in the manifest is replaced.
Here the unit is a paragraph or an entry of the YAML front matter. The manifest is a comment in the
text, because a card is copied and uploaded without its directory.
"""

import difflib
import hashlib
import re

_MANIFEST = re.compile(r"<!-- Hashes of the generated paragraphs:([0-9a-f ]*)-->")
_FRONT_MATTER = re.compile(r"\A\s*---\n(.*?)^---$", re.DOTALL | re.MULTILINE)
_YAML_ENTRY = re.compile(r"^[^\s-].*\n(?:(?:[ -].*)?\n)*", re.MULTILINE)
_PARAGRAPH = re.compile(r"(?:^```(?s:.*?)^```.*\n|^[^\S\n]*\S.*\n)+", re.MULTILINE)


def merge_generated_text(generated: str, existing: str = "", previous: str = "") -> str:
    """Return `generated` with the user's changes to `existing`, and with its manifest.

    A paragraph that the user added or edited is kept in its position. A generated one that the user
    deleted or edited is not restored until its content changes. The user's front matter entries
    take precedence.

    Args:
        generated: The new text.
        existing: The text to be replaced.
        previous: Text that is known to be generated, for an `existing` without a manifest.
    """
    recorded = set(" ".join(_MANIFEST.findall(existing)).split())
    replaceable = recorded | _hash_units(previous)
    deleted = recorded - _hash_units(existing)
    old_entries, old_paragraphs = _split_text(existing)
    new_entries, new_paragraphs = _split_text(generated)

    merged_entries = _exclude_units(new_entries, deleted) + _exclude_units(old_entries, replaceable)
    entries = {entry.partition(":")[0]: entry for entry in merged_entries}
    paragraphs = [f"---\n{''.join(entries.values())}---\n"] if entries else []
    matcher = difflib.SequenceMatcher(None, old_paragraphs, new_paragraphs, autojunk=False)
    for operation, old_start, old_stop, new_start, new_stop in matcher.get_opcodes():
        old, new = old_paragraphs[old_start:old_stop], new_paragraphs[new_start:new_stop]
        if operation != "equal":
            kept = _exclude_units(old, replaceable)
            index = next((index for index, unit in enumerate(old) if unit not in kept), 0)
            new = kept[:index] + _exclude_units(new, deleted) + kept[index:]
        paragraphs += new
    hashes = " ".join(sorted(_hash_units(generated)))
    return "\n".join([*paragraphs, f"<!-- Hashes of the generated paragraphs: {hashes} -->\n"])


def _split_text(text: str) -> tuple[list[str], list[str]]:
    """Return the top-level entries of the front matter, and the paragraphs."""
    text = _MANIFEST.sub("", text).removeprefix("\N{BYTE ORDER MARK}").replace("\r\n", "\n")
    if front_matter := _FRONT_MATTER.match(text):
        body = text[front_matter.end() :]
        return _YAML_ENTRY.findall(front_matter[1]), _PARAGRAPH.findall(f"{body}\n")
    return [], _PARAGRAPH.findall(f"{text}\n")


def _exclude_units(units: list[str], hashes: set[str]) -> list[str]:
    return [unit for unit in units if _hash_unit(unit) not in hashes]


def _hash_units(text: str) -> set[str]:
    return {_hash_unit(unit) for units in _split_text(text) for unit in units}


def _hash_unit(unit: str) -> str:
    return hashlib.sha256(unit.strip().encode(errors="backslashreplace")).hexdigest()[:12]
