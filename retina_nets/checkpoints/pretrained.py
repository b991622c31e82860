"""The part of a network that records its history, and saves and uploads it."""

import dataclasses
from collections.abc import Mapping
from typing import Any, ClassVar

from torch import Tensor, nn

from retina_nets.checkpoints.config import Config
from retina_nets.checkpoints.hub import push_checkpoint
from retina_nets.checkpoints.local import write_checkpoint
from retina_nets.checkpoints.metadata import History, Run, Score
from retina_nets.data.preprocessing import Preprocessing
from retina_nets.utils.files import PathLike, expand_path


class PretrainedMixin(nn.Module):
    """The checkpoint methods of `SegmentationModel`, which documents the attributes."""

    architecture: ClassVar[str]
    arguments: dict[str, Any]

    def __init__(self) -> None:
        super().__init__()
        self.preprocessing = Preprocessing()
        self.class_names: list[str] = []
        self.class_parents: dict[str, str] = {}
        self.seen_photos: list[str] = []
        self._history: History | None = None

    @property
    def config(self) -> Config:
        """The current configuration. It has a history only while that matches the weights."""
        config = self._create_config()
        if self._history and self._history.digest == self.compute_digest():
            return dataclasses.replace(config, history=self._history)
        return config

    def compute_digest(self) -> str:
        """Return a SHA-256 of the weights and of the settings that determine the masks."""
        return self._create_config().compute_digest(self._get_checkpoint_state())

    def load_metadata(
        self, config: Config, state: Mapping[str, Tensor], keep_history: bool
    ) -> None:
        """Take the seen photos, and the history if it matches `state`, from a loaded checkpoint."""
        self.seen_photos = list(config.seen_photos)
        history = config.history
        if keep_history and history and history.digest == config.compute_digest(state):
            self.set_history(history.runs, history.scores)

    def set_history(self, runs: list[Run], scores: list[Score]) -> None:
        """Record training runs and scores for the current weights."""
        self._history = History(self.compute_digest(), runs, scores)

    def add_score(self, score: Score) -> None:
        """Record a score, replacing one of the same data set, class and protocol."""
        history = self.config.history or History("")
        scores = {(s.dataset, s.class_name, s.protocol): s for s in (*history.scores, score)}
        self.set_history(history.runs, list(scores.values()))

    def save_pretrained(self, folder: PathLike) -> None:
        """Write a checkpoint that `create_model(folder)` loads.

        Args:
            folder: The directory. It may already hold a checkpoint.

        Raises:
            CheckpointError: `folder` holds another `README.md` or `config.json`, or the
                network's arguments are not JSON data.
        """
        write_checkpoint(expand_path(folder), self.config, self._get_checkpoint_state())

    def push_to_hub(
        self,
        repo_id: str,
        *,
        private: bool = True,
        token: str | None = None,
        revision: str | None = None,
        commit_message: str = "Upload model",
    ) -> str:
        """Upload the weights, the configuration and the model card as one commit.

        Args:
            repo_id: `owner/name`. The repository is created if it does not exist.
            private: Create a private repository, and refuse an existing public one.
            token: A Hub token, instead of the stored one.
            revision: The branch, instead of `main`.
            commit_message: The message of the commit.

        Returns:
            The URL of the commit.

        Raises:
            CheckpointError: The Hub reports an error, or the repository has another model.
        """
        return push_checkpoint(
            repo_id,
            self.config,
            self._get_checkpoint_state(),
            private=private,
            token=token,
            revision=revision,
            message=commit_message,
        )

    def _get_checkpoint_state(self) -> Mapping[str, Tensor]:
        return self.state_dict()

    def _create_config(self) -> Config:
        return Config(
            self.architecture,
            self.arguments,
            self.preprocessing,
            seen_photos=list(self.seen_photos),
            class_names=list(self.class_names),
            class_parents=dict(self.class_parents),
        )
