"""The content of a checkpoint's files, and the rule for which existing ones it may replace."""

from collections.abc import Callable, Collection, Mapping
from pathlib import Path

from torch import Tensor

from retina_nets.checkpoints.config import Config
from retina_nets.checkpoints.local import (
    BUNDLED_WEIGHTS_DIRECTORY,
    CONFIG_FILENAME,
    MODEL_CARD_FILENAME,
    WEIGHTS_FILENAME,
    read_config,
    serialize_tensors,
)
from retina_nets.checkpoints.model_card import render_model_card
from retina_nets.errors import CheckpointError
from retina_nets.utils.files import encode_content, write_files_atomically
from retina_nets.utils.generated_text import merge_generated_text


class SerializedCheckpoint:
    """The three files of a checkpoint, for a directory or a Hub repository.

    Args:
        config: The configuration.
        state: The weights.
        is_registered: Whether `create_model` can build the architecture, which the card shows.
    """

    def __init__(self, config: Config, state: Mapping[str, Tensor], is_registered: bool) -> None:
        try:
            self._config_text = config.to_json()
        except (TypeError, ValueError) as error:
            raise CheckpointError(f"The network's arguments must be JSON data: {error}") from error
        self._config, self._is_registered = config, is_registered
        self._weights = serialize_tensors(state)

    def merge_files(
        self,
        name: str,
        location: str,
        filenames: Collection[str],
        fetch_file: Callable[[str], Path],
    ) -> dict[str, bytes]:
        """Return the files to write over existing ones. The card keeps a user's text.

        Args:
            name: The name that loads the checkpoint, for the card.
            location: The destination, for errors.
            filenames: The files that the destination has.
            fetch_file: Maps one of those to a local path.

        Raises:
            CheckpointError: The configuration or the weights are not those of a checkpoint.
        """
        existing_card = previous_card = ""
        if CONFIG_FILENAME in filenames:
            path = fetch_file(CONFIG_FILENAME)
            try:
                previous_card = render_model_card(read_config(path), name)
            except CheckpointError as error:
                cause = f"{CONFIG_FILENAME} ({error.__cause__})"
                raise _create_refusal(location, cause) from error
        elif WEIGHTS_FILENAME in filenames:
            raise _create_refusal(location, WEIGHTS_FILENAME)
        if MODEL_CARD_FILENAME in filenames:
            try:
                existing_card = fetch_file(MODEL_CARD_FILENAME).read_text("utf-8")
            except UnicodeDecodeError as error:
                raise _create_refusal(location, f"{MODEL_CARD_FILENAME} (not UTF-8)") from error
        card = render_model_card(self._config, name, self._is_registered)
        # The configuration is first, since an interrupted save is recognized by it.
        return {
            CONFIG_FILENAME: encode_content(self._config_text),
            WEIGHTS_FILENAME: self._weights,
            MODEL_CARD_FILENAME: encode_content(
                merge_generated_text(card, existing_card, previous_card)
            ),
        }

    def write_files(self, directory: Path) -> None:
        """Write the files to `directory`, or none of them if one fails."""
        is_bundled = directory.resolve().parent == BUNDLED_WEIGHTS_DIRECTORY.resolve()
        filenames = CONFIG_FILENAME, WEIGHTS_FILENAME, MODEL_CARD_FILENAME
        files = self.merge_files(
            directory.name if is_bundled else "local-dir:PATH",
            str(directory),
            [name for name in filenames if (directory / name).exists()],
            directory.joinpath,
        )
        write_files_atomically({directory / name: content for name, content in files.items()})


def _create_refusal(location: str, file_description: str) -> CheckpointError:
    return CheckpointError(
        f"{location} has a {file_description} that is not from a retina-nets checkpoint, and is "
        "not replaced. Use another directory or repository."
    )
