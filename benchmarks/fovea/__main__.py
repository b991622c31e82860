"""The command line of the fovea network."""

import warnings
from collections.abc import Sequence
from pathlib import Path

import click

import retina_nets
from benchmarks.fovea.labels import list_deepdrid_photos, list_idrid_landmarks, load_example
from benchmarks.fovea.scoring import score_fovea
from benchmarks.fovea.training import RECIPE, attach_fovea_network, train_fovea_network
from benchmarks.storage import RESULTS_DIRECTORY, save_rows
from retina_nets.data.arrays import ImageArray
from retina_nets.data.datasets import IDRiD
from retina_nets.data.duplicates import compute_signature, find_duplicate_pairs
from retina_nets.data.preprocessing import Preprocessing, frame_photo
from retina_nets.inference.predictor import Predictor

_VALIDATION_COUNT = 30


def _find_copies(
    paths: Sequence[Path], originals: Sequence[Path], preprocessing: Preprocessing
) -> set[Path]:
    """Return the `paths` that show the same photo as one of `originals`."""
    signatures: list[ImageArray] = [
        compute_signature(frame_photo(path, preprocessing)) for path in (*paths, *originals)
    ]
    return {paths[i] for i, j in find_duplicate_pairs(signatures) if i < len(paths) <= j}


@click.group()
@click.option("--data", required=True, type=click.Path(exists=True, path_type=Path))
@click.option("--model", "name", default="dt_net.anatomy", show_default=True)
@click.pass_context
def main(context: click.Context, data: Path, name: str) -> None:
    """Train or score the fovea network of a DT-Net with the classes of `dt_net.anatomy`."""
    warnings.simplefilter("ignore", retina_nets.QualityWarning)
    context.obj = data, retina_nets.create_model(name)


@main.command("train")
@click.argument("output", type=click.Path(path_type=Path))
@click.pass_obj
def train_network(inputs: tuple[Path, retina_nets.DTNet], output: Path) -> None:
    """Write the model with a new fovea network to OUTPUT. An interrupted run resumes."""
    data, model = inputs
    labels, predictor = list_idrid_landmarks(data, "train"), Predictor(model)
    copies = _find_copies([*labels], [*list_idrid_landmarks(data, "test")], model.preprocessing)
    paths = [path for path in labels if path not in copies][:-_VALIDATION_COUNT]
    examples = [
        example
        for path in (*paths, *list_deepdrid_photos(data))
        if (example := load_example(predictor, path, labels.get(path)))
    ]
    output.mkdir(parents=True, exist_ok=True)
    network, seconds = train_fovea_network(examples, RECIPE, output / "resume.pt")
    attach_fovea_network(model, network, examples, seconds).save_pretrained(output)


@main.command("score")
@click.pass_obj
def score_network(inputs: tuple[Path, retina_nets.DTNet]) -> None:
    """Score the test photos that are no copy of a training photo with a disc label."""
    data, model = inputs
    originals = [files.photo for files in IDRiD(data / "IDRiD").files]
    copies = _find_copies([*list_idrid_landmarks(data, "test")], originals, model.preprocessing)
    save_rows("fovea", score_fovea(model, data, copies), RESULTS_DIRECTORY)


if __name__ == "__main__":
    main()
