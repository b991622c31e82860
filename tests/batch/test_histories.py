"""After any sequence of changes and interrupted runs, the table is a clean run's plus the edits."""

import contextlib
import itertools
import random
from pathlib import Path

import pytest
from support.study import read_saved_mask, read_table, write_photo
from support.synthetic import save_image

pytestmark = pytest.mark.filterwarnings("ignore:.* was kept as")


class Killed(BaseException):
    """The end of the process: no later file operation has an effect."""


@contextlib.contextmanager
def kill_after(operation_count):
    counter = itertools.count()

    def wrap_operation(function):
        def call_or_raise(*arguments, **keywords):
            if next(counter) >= operation_count:
                raise Killed
            return function(*arguments, **keywords)

        return call_or_raise

    with pytest.MonkeyPatch.context() as patch, contextlib.suppress(Killed):
        for name in ("open", "replace", "rename", "unlink"):
            patch.setattr(Path, name, wrap_operation(getattr(Path, name)))
        yield


def get_mask_path(directory, name):
    return Path(directory, name.removesuffix(".png") + "_mask_artery.png")


class History:
    """Applies random changes, and models which photos and edits exist."""

    def __init__(self, seed, run_study):
        self.rng, self.run_study, self.counter = random.Random(seed), run_study, itertools.count()
        self.seeds = {}  # By name. A seed identifies a photo's content.
        self.edits = {}  # By seed, also for photos that are gone
        self.up_to_date = set()  # The names whose outputs the last complete run wrote

    def choose_name(self):
        return self.rng.choice(sorted(self.seeds))

    def create_name(self):
        names = [f"{directory}{index}.png" for directory in ("", "visit/") for index in range(9)]
        return self.rng.choice([name for name in names if name not in self.seeds])

    def write_photo(self, name):
        self.seeds[name] = next(self.counter)
        self.up_to_date.discard(name)
        write_photo(Path("photos", name), self.seeds[name])

    def move_photo(self, name, new_name):
        Path("photos", new_name).parent.mkdir(exist_ok=True)
        Path("photos", name).rename(Path("photos", new_name))
        self.seeds[new_name] = self.seeds.pop(name)
        self.up_to_date -= {name, new_name}

    def add_photo(self):
        self.write_photo(self.create_name())

    def change_photo(self):
        self.write_photo(self.choose_name())

    def rename_photo(self):
        self.move_photo(self.choose_name(), self.create_name())

    def swap_photos(self):
        if (first := self.choose_name()) != (second := self.choose_name()):
            for names in (first, "swap.png"), (second, first), ("swap.png", second):
                self.move_photo(*names)

    def delete_photo(self):
        if len(self.seeds) > 1:
            del self.seeds[name := self.choose_name()]
            Path("photos", name).unlink()

    def edit_mask(self):
        if (name := self.choose_name()) in self.up_to_date:
            mask = read_saved_mask(path := get_mask_path("study", name))
            mask[(top := self.rng.randrange(40, 190)) : top + 3, 170:205] = True
            self.edits[self.seeds[name]] = save_image(path, mask).read_bytes()

    def interrupt_run(self):
        with kill_after(self.rng.randrange(70)):
            self.run_study()

    def complete_run(self):
        self.run_study()
        self.up_to_date = set(self.seeds)


@pytest.mark.parametrize("seed", [*range(6), 25, 32])
def test_table_is_that_of_a_clean_run_plus_the_edits(seed, run_study):
    history = History(seed, run_study)
    changes = "add_photo change_photo rename_photo swap_photos delete_photo interrupt_run"
    for action in "add_photo", "add_photo", "add_photo", "complete_run":
        getattr(history, action)()
    for _ in range(2):
        actions = history.rng.choices([*changes.split(), "edit_mask"], k=5)
        for action in "edit_mask", "edit_mask", *actions, "interrupt_run", "complete_run":
            getattr(history, action)()

    run_study(output="clean")
    for name, photo_seed in history.seeds.items():
        if photo_seed in history.edits:
            get_mask_path("clean", name).write_bytes(history.edits[photo_seed])
    run_study(output="clean")
    for filename in "measurements.csv", "vessels.csv":
        assert read_table(Path("study", filename)) == read_table(Path("clean", filename))
    assert {row["name"]: row["status"] for row in read_table("study/measurements.csv")} == {
        name: "edited" if photo_seed in history.edits else "done"
        for name, photo_seed in history.seeds.items()
    }
    assert set(history.edits.values()) <= {p.read_bytes() for p in Path("study").rglob("*.png")}
    assert not any(Path("study").rglob("*.part"))
    assert not any(Path("study").rglob("manifest.*"))
