"""The manifest, and the rule for what may be replaced."""

from pathlib import Path

import pytest

from retina_nets import RetinaNetsError
from retina_nets.utils.output_directory import Manifest, lock_directory


def write_files(directory, files, **arguments):
    with lock_directory(directory) as manifest:
        manifest.write_files(files, **arguments)


def read_files(directory):
    return {path.name: path.read_text() for path in directory.glob("[!.]*")}


@pytest.mark.parametrize(("name", "cause"), [("a.txt", "was edited"), ("b.txt", "is not in the")])
def test_protected_file_is_never_lost(tmp_path, name, cause):
    write_files(tmp_path, {"a.txt": "1"})
    write_files(tmp_path, {"a.txt": "2"})
    (tmp_path / name).write_text("edit 1")
    before = read_files(tmp_path)
    with pytest.raises(RetinaNetsError, match=f"{name} {cause}"):
        write_files(tmp_path, {"c.txt": "3", name: "3"})
    assert read_files(tmp_path) == before
    for number in (1, 2):
        (tmp_path / name).write_text(f"edit {number}")
        with pytest.warns(UserWarning, match=f"backup-{number}.txt"):
            write_files(tmp_path, {name: "3"}, overwrite=True)
    expected = {name: "3"} | {f"{name[0]}.backup-{n}.txt": f"edit {n}" for n in (1, 2)}
    assert expected.items() <= read_files(tmp_path).items()


def test_identical_file_is_added_to_the_manifest(tmp_path):
    (tmp_path / "a.txt").write_text("1")
    write_files(tmp_path, {"a.txt": "1"})
    write_files(tmp_path, {"a.txt": "2"})
    assert read_files(tmp_path) == {"a.txt": "2"}


def test_failed_write_leaves_the_old_file_replaceable(tmp_path, monkeypatch):
    write_files(tmp_path, {"a.txt": "1"})
    with monkeypatch.context() as patch:
        patch.delattr(Path, "replace")
        with pytest.raises(AttributeError):
            write_files(tmp_path, {"a.txt": "2"})
    assert read_files(tmp_path) == {"a.txt": "1"}
    assert not any(tmp_path.rglob("*.part"))
    write_files(tmp_path, {"a.txt": "3"})
    assert read_files(tmp_path) == {"a.txt": "3"}


def test_damage_loses_only_its_own_line(tmp_path):
    write_files(tmp_path, {}, records={"a": 111, "b": 222})
    path = tmp_path / ".retina-nets" / "manifest"
    path.write_bytes(path.read_bytes().replace(b"111]", b"112]"))
    with pytest.warns(UserWarning, match="manifest is damaged"), lock_directory(tmp_path) as held:
        assert held.records == {"b": 222}
    assert not Manifest(tmp_path).damaged_paths


def test_lock_is_exclusive_and_merges_the_journals(tmp_path):
    (tmp_path / f".{'0' * 32}.part").touch()
    (tmp_path / ".download.part").touch()
    with lock_directory(tmp_path) as manifest:
        manifest.update_entries(records={"a": 1})
        Manifest(tmp_path, rank=1).update_entries(records={"b": 2})
        with pytest.raises(RetinaNetsError, match="Another run"):
            write_files(tmp_path, {})
    assert Manifest(tmp_path).records == {"a": 1, "b": 2}
    names = {path.name for path in tmp_path.rglob("*") if path.is_file()}
    assert names - {"lock"} == {".download.part", "manifest"}
