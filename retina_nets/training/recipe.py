"""Recipes: everything that determines a training run, as TOML."""

import dataclasses
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, Self

from retina_nets.data.datasets import AVRDB, PUBLIC_DATASETS, VesselDataset
from retina_nets.data.labels import get_mapped_classes
from retina_nets.data.preprocessing import Preprocessing
from retina_nets.errors import RetinaNetsError
from retina_nets.training.losses import VesselLoss
from retina_nets.training.targets import TargetSettings
from retina_nets.utils.files import PathLike, expand_path
from retina_nets.utils.parsing import parse_dataclass
from retina_nets.utils.validation import (
    check_optional_positive,
    check_positive,
    check_range,
    validate_choice,
)

_RECIPE_DIRECTORY = Path(__file__).with_name("recipes")
_DATASET_LISTS = "widen", "narrow", "ignore_edges", "ignore_vessels", "model_labels"
_PRESERVATION_KEYS = (
    "patch_size",
    "batch_size",
    "freeze_norms",
    "learning_rate",
    "adamw_multiplier",
    "augmentation",
)
_PUBLIC_NAMES = frozenset(cls.name for cls in (*PUBLIC_DATASETS, VesselDataset))


@dataclass(frozen=True)
class Augmentation:
    """The random variation of training photos.

    Attributes:
        upright: The final fraction of the run, in which patches are not flipped, rotated or
            scaled. The network can then learn what depends on direction in one set's labels.
        warp: The probability that a patch is rotated by any angle and scaled.
        scale: Such a patch is scaled by up to this factor, or its inverse.
        gain: A patch's contrast changes by up to this factor, or its inverse.
        colour: The standard deviation of the random matrix that mixes a patch's channels.
        camera: The probability of each of: grayscale, gamma, haze, blur, noise, compression.
        lesions: The probability of each of: dark spots, bright spots, reflections, choroidal
            bands, a central reflex.
        artifacts: The probability of each of: a reflex that splits wide vessels, a ring inside
            the rim, defocus.
        resolution: The probability that a photo is reduced to the smallest working size, as it
            would be if the camera had fewer pixels. Its thinnest vessels are then widened.
        focus: The probability that a patch contains the smallest class of its photo.
    """

    upright: float = 0.4
    warp: float = 0.2
    scale: float = 1.2
    gain: float = 1.2
    colour: float = 0.02
    camera: float = 0.0
    lesions: float = 0.0
    resolution: float = 0.0
    focus: float = 0.0
    artifacts: float = 0.0

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            bounds = (1, 4) if name in ("scale", "gain") else (0, 1)
            check_range(f"augmentation.{name}", value, *bounds)


@dataclass(frozen=True)
class Recipe:
    """A training run. The defaults are the `default` recipe.

    `widen`, `narrow`, `ignore_edges`, `ignore_vessels`, `model_labels` and `sampling_weights` name
    a public set by its name, and a user's as `custom` or by the name of its directory.

    Attributes:
        epochs: Each ends with validation and a checkpoint.
        steps_per_epoch: Batches per epoch.
        minutes: A time budget. The schedule follows the clock whenever that is ahead of the steps.
        batch_size: Patches per batch, in each process.
        patch_size: The side of a patch, at working size.
        optimizer: `muon` uses Muon on convolutions and AdamW on the rest. It and `adamw` apply
            `get_parameter_groups`. `adam` has one rate for all parameters.
        learning_rate: The peak rate.
        weight_decay: It is decoupled, except for `adam`.
        schedule: `linear` warms up and decays to zero. `plateau` divides the rate by 10 after 15
            epochs without improvement.
        validation_share: The fraction of each set's photos that is held out: its last ones.
        training_photos: The size of the training split, for a set that is split by position.
        second_observer: Where a set has two observers, the target is their mean.
        widen: The sets whose thinnest vessels are widened to almost two pixels at working size.
        seed: Determines the initial weights, the patches and their augmentation.
        arguments: Passed to `create_model`. A network object must already have them. TOML has no
            null, so the text `none` stands for None.
        preprocessing: None keeps the model's own.
        loss: The weights of the built-in losses. `train` takes any other loss as an argument.
        augmentation: The random variation of the photos.
        pretrained: Require trained weights. An architecture's name then means its `general` ones.
        precision: `auto` is bfloat16 on a GPU that supports it, and float32 elsewhere.
        classes: The classes to train. None is the model's if the data has no others, and otherwise
            those of the data. A network object always keeps its number of classes.
        class_parents: As in `set_classes`.
        class_weights: The weight of a class in the loss. The default is 1.
        label_values: As in `VesselDataset`, for data that is given as a directory.
        sampling_weights: How often each photo of a set is sampled. The default is 1.
        ignore_edges: The sets whose loss weight is zero at vessel boundaries.
        ignore_vessels: The sets that have no loss on the class `vessel`, such as those whose labels
            omit thin vessels.
        narrow: The sets whose vessels are narrowed by 0.7 pixels at working size, down to their
            centerlines.
        freeze_norms: BatchNorm layers keep their trained statistics and parameters, so that a
            batch can be one or two large patches.
        model_labels: The sets in which the starting network's output is the target of every class
            that a photo has no label for, even if other sets have labels of that class.
        adamw_multiplier: Under `muon`, AdamW's rate relative to `learning_rate`. At a rate of 0.04,
            AdamW drives BatchNorm scales to zero, and their channels become constant.
        consistency: The weight of a loss on the difference between the outputs on a patch and on
            a mirrored, rotated, blurred and compressed view of it. It doubles the cost of a step.
        preserve_classes: A trained class that no set has labels for has the starting network's
            output as its target.
        preservation: Settings that apply instead in a run that has model-labelled targets and no
            new class. `replace` removes the ones that it is given from this table.
    """

    epochs: int = 10
    steps_per_epoch: int = 400
    minutes: float | None = None
    batch_size: int = 4
    patch_size: int = 96
    optimizer: Literal["muon", "adam", "adamw"] = "muon"
    learning_rate: float = 0.02
    weight_decay: float = 0.05
    schedule: Literal["linear", "cosine", "plateau"] = "linear"
    validation_share: float = 0.1
    training_photos: int | None = None
    second_observer: bool = False
    widen: list[str] = field(default_factory=list)
    seed: int = 0
    arguments: dict[str, Any] = field(default_factory=dict)
    preprocessing: Preprocessing | None = None
    loss: VesselLoss = field(default_factory=VesselLoss)
    augmentation: Augmentation = field(default_factory=Augmentation)
    pretrained: bool = False
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    classes: list[str] | None = None
    class_parents: dict[str, str] | None = None
    class_weights: dict[str, float] = field(default_factory=dict)
    label_values: dict[str, list[Any]] | None = None
    sampling_weights: dict[str, float] = field(default_factory=dict)
    ignore_edges: list[str] = field(default_factory=list)
    ignore_vessels: list[str] = field(default_factory=list)
    narrow: list[str] = field(default_factory=list)
    freeze_norms: bool = False
    model_labels: list[str] = field(default_factory=list)
    adamw_multiplier: float = 0.2
    consistency: float = 0.0
    preserve_classes: bool = True
    preservation: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        _check_table_types(vars(self))
        check_positive(epochs=self.epochs, steps_per_epoch=self.steps_per_epoch)
        check_positive(batch_size=self.batch_size, patch_size=self.patch_size)
        check_optional_positive(training_photos=self.training_photos)
        if self.minutes is not None:
            check_range("minutes", self.minutes, 1e-3)
        check_range("patch_size", self.patch_size, 32, 4096)
        check_range("learning_rate", self.learning_rate, 1e-12)
        check_range("adamw_multiplier", self.adamw_multiplier, 1e-12)
        check_range("consistency", self.consistency, 0)
        check_range("weight_decay", self.weight_decay, 0)
        check_range("validation_share", self.validation_share, 0, 0.5)
        check_range("seed", self.seed, 0, 2**32 - 1)
        validate_choice("optimizer", self.optimizer, ("muon", "adam", "adamw"))
        validate_choice("schedule", self.schedule, ("linear", "cosine", "plateau"))
        validate_choice("precision", self.precision, ("auto", "float32", "bfloat16"))
        for table in ("class_weights", "sampling_weights"):
            for name, weight in getattr(self, table).items():
                check_range(f"{table}.{name}", weight, 1e-9)
        if self.label_values is not None:
            get_mapped_classes(self.label_values)
        for key in self.preservation:
            validate_choice("setting in preservation", key, _PRESERVATION_KEYS)

    @property
    def steps(self) -> int:
        """The total number of batches."""
        return self.epochs * self.steps_per_epoch

    @property
    def model_arguments(self) -> dict[str, Any]:
        """`arguments`, with None for the text `none`."""
        return {key: None if value == "none" else value for key, value in self.arguments.items()}

    def replace(self, **settings: Any) -> Self:
        """Return a copy with other settings. A table, such as `loss={"dice": 1}`, is merged."""
        _check_table_types(settings)
        values = dataclasses.asdict(self)
        values["preservation"] = {k: v for k, v in self.preservation.items() if k not in settings}
        for key, value in settings.items():
            if dataclasses.is_dataclass(value) and not isinstance(value, type):
                value = dataclasses.asdict(value)
            are_tables = isinstance(value, dict) and isinstance(values.get(key), dict)
            values[key] = values[key] | value if are_tables else value
        return parse_dataclass(type(self), values, "recipe")

    def validate_dataset_names(self, datasets: Sequence[VesselDataset]) -> None:
        """Raise if a setting names a set that is neither public nor one of `datasets`."""
        names = _PUBLIC_NAMES.union(*(dataset.aliases for dataset in datasets))
        for key in (*_DATASET_LISTS, "sampling_weights"):
            for name in getattr(self, key):
                validate_choice(f"data set in {key}", name, names)

    def to_record(self, datasets: Sequence[VesselDataset]) -> dict[str, Any]:
        """Return the settings, with `custom_<index in datasets>` for a user's directory name."""
        names = {d.aliases[0]: f"custom_{index}" for index, d in enumerate(datasets)}
        names |= {name: name for name in _PUBLIC_NAMES}
        record = dataclasses.asdict(self)
        record["sampling_weights"] = {names[n]: w for n, w in self.sampling_weights.items()}
        return record | {key: [names[name] for name in record[key]] for key in _DATASET_LISTS}

    def get_target_settings(self, dataset: VesselDataset) -> TargetSettings:
        """Return the settings that apply to the labels of `dataset`."""
        aliases = set(dataset.aliases)
        ignore_vessels = not aliases.isdisjoint(self.ignore_vessels)
        return TargetSettings(
            self.second_observer,
            widen=not aliases.isdisjoint(self.widen),
            narrow=not aliases.isdisjoint(self.narrow),
            ignore_edges=not aliases.isdisjoint(self.ignore_edges),
            ignore_vessels=ignore_vessels,
            has_exact_widths=not (ignore_vessels or isinstance(dataset, AVRDB)),
        )


def _check_table_types(settings: dict[str, Any]) -> None:
    """Refuse subclasses and functions, whose code a recipe would discard."""
    types = {"loss": VesselLoss, "augmentation": Augmentation, "preprocessing": Preprocessing}
    for key, cls in types.items():
        value = settings.get(key)
        if type(value) is not cls and (isinstance(value, cls) or callable(value)):
            advice = " Pass it to train as loss=." if key == "loss" else ""
            raise RetinaNetsError(
                f"A recipe holds settings and no code, so {key} must be a table or exactly a "
                f"{cls.__name__}, not {value!r:.80}.{advice}"
            )


def list_recipes() -> list[str]:
    """Return the names of the bundled recipes."""
    return sorted(path.stem for path in _RECIPE_DIRECTORY.glob("*.toml"))


def load_recipe(name_or_file: PathLike = "default") -> Recipe:
    """Return a bundled recipe, or the one in a TOML file. Omitted settings are as in `Recipe`.

    Raises:
        RetinaNetsError: The name is unknown, or the file is unreadable or has an invalid setting.

    Example:
        >>> load_recipe("fine_tune").replace(epochs=2).steps
        400
    """
    path = expand_path(name_or_file)
    if name_or_file in list_recipes() or not (path.suffix or path.is_file()):
        validate_choice("recipe", str(name_or_file), list_recipes())
        path = _RECIPE_DIRECTORY / f"{name_or_file}.toml"
    try:
        return Recipe().replace(**tomllib.loads(path.read_text("utf-8-sig")))
    except (OSError, ValueError) as error:
        raise RetinaNetsError(f"Cannot use the recipe {path}: {error}") from error
