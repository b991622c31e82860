"""The part of a network that records its history, and saves and uploads it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar

from torch import Tensor, nn

from retina_nets.checkpoints.config import Config
from retina_nets.checkpoints.hub import push_checkpoint
from retina_nets.checkpoints.metadata import History, Run, Score
from retina_nets.checkpoints.writing import SerializedCheckpoint
from retina_nets.data.preprocessing import Preprocessing
from retina_nets.utils.files import PathLike, expand_path


@dataclass(frozen=True)
class _Provenance:
    """The metadata that is valid only for the weights and settings whose hash is `digest`."""

    digest: str
    name: str | None = None
    history: History | None = None
    quality_calibration: dict[str, float] | None = None


class PretrainedMixin(nn.Module):
    """The checkpoint methods of `SegmentationModel`, which documents the attributes."""

    architecture: ClassVar[str]
    is_registered: ClassVar[bool]
    arguments: dict[str, Any]

    def __init__(self) -> None:
        super().__init__()
        self.preprocessing = Preprocessing()
        self.class_names: list[str] = []
        self.class_parents: dict[str, str] = {}
        self.seen_photos: list[str] = []
        self._provenance, self._assigned_name = _Provenance(""), ""

    @property
    def name(self) -> str:
        """The checkpoint's name, such as `dt_net.general`, or the architecture after a change."""
        checkpoint_name = self._provenance.name and self._get_provenance().name
        return self._assigned_name or checkpoint_name or self.architecture

    @name.setter
    def name(self, name: str) -> None:
        self._assigned_name = name

    @property
    def quality_calibration(self) -> dict[str, float] | None:
        """The coefficients of the quality score, or None if none were fitted to these weights."""
        return self._provenance.quality_calibration and self._get_provenance().quality_calibration

    @quality_calibration.setter
    def quality_calibration(self, coefficients: Mapping[str, float] | None) -> None:
        provenance = self._get_provenance()
        self._provenance = replace(
            provenance,
            history=provenance.history or History(provenance.digest),  # It stores the digest.
            quality_calibration={k: float(v) for k, v in (coefficients or {}).items()} or None,
        )

    @property
    def config(self) -> Config:
        """The current configuration. It has a history only while that matches the weights."""
        provenance = self._get_provenance()
        return replace(
            self._create_config(),
            history=provenance.history,
            quality_calibration=provenance.quality_calibration,
        )

    def compute_digest(self) -> str:
        """Return a SHA-256 of the weights and of the settings that determine the masks."""
        return self._create_config().compute_digest(self._get_checkpoint_state())

    def load_provenance(self, name: str, config: Config, state: Mapping[str, Tensor]) -> None:
        """Take a checkpoint's name, and its history and calibration if they match `state`."""
        digest, history = self.compute_digest(), config.history
        self._provenance = _Provenance(digest, name)
        # The digests differ for a checkpoint that predates one of the constructor's arguments.
        if history and (history.digest == digest or history.digest == config.compute_digest(state)):
            history = replace(history, digest=digest)
            self._provenance = _Provenance(digest, name, history, config.quality_calibration)

    def set_history(self, runs: list[Run], scores: list[Score]) -> None:
        """Record training runs and scores for the current weights."""
        provenance = self._get_provenance()
        self._provenance = replace(provenance, history=History(provenance.digest, runs, scores))

    def add_score(self, score: Score) -> None:
        """Record a score, replacing one of the same data set, class and protocol."""
        history = self.config.history or History("")
        scores = {(s.dataset, s.class_name, s.protocol): s for s in (*history.scores, score)}
        self.set_history(history.runs, list(scores.values()))

    def check_restorable(self) -> None:
        """Raise `CheckpointError` if a checkpoint of this network would not load."""
        raise NotImplementedError

    def save_pretrained(self, save_directory: PathLike) -> None:
        """Write a checkpoint that `create_model(save_directory)` loads.

        Args:
            save_directory: It may already hold a checkpoint. A user's text in `README.md` is kept.

        Raises:
            CheckpointError: The directory has another program's `config.json` or weights, the
                network was changed after its construction, or its arguments are not JSON data.
        """
        self._serialize_checkpoint().write_files(expand_path(save_directory))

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

        Text that a user added to the repository's card is kept.

        Args:
            repo_id: `owner/name`. The repository is created if it does not exist.
            private: Create a private repository, and refuse an existing public one.
            token: A Hub token, instead of the stored one.
            revision: The branch, instead of `main`.
            commit_message: The message of the commit.

        Returns:
            The URL of the commit.

        Raises:
            CheckpointError: The Hub reports an error, or as in `save_pretrained`.
        """
        return push_checkpoint(
            repo_id,
            self._serialize_checkpoint(),
            private=private,
            token=token,
            revision=revision,
            message=commit_message,
        )

    def _serialize_checkpoint(self) -> SerializedCheckpoint:
        self.check_restorable()
        return SerializedCheckpoint(self.config, self._get_checkpoint_state(), self.is_registered)

    def _get_provenance(self) -> _Provenance:
        digest = self.compute_digest()
        return self._provenance if self._provenance.digest == digest else _Provenance(digest)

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
