"""Checkpoints on the Hugging Face Hub."""

__lazy_modules__ = ["httpx2", "huggingface_hub"]

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import httpx2
import huggingface_hub
from huggingface_hub import errors
from torch import Tensor

from retina_nets.checkpoints.config import LIBRARY_NAME, Config
from retina_nets.checkpoints.local import CONFIG_FILENAME, read_config, serialize_checkpoint
from retina_nets.errors import CheckpointError
from retina_nets.utils.files import PathLike, expand_path

_CAUSES_BY_STATUS = {
    401: "the token is missing or invalid",
    403: "permission denied: the token has no access to it",
    404: "not found",
    429: "too many requests: retry later",
}


class HubCheckpoint:
    """Downloads the files of `owner/name` or `owner/name@revision`, all from one commit."""

    def __init__(
        self, address: str, revision: str | None, token: str | None, cache_dir: PathLike | None
    ) -> None:
        self.repo_id, _, address_revision = address.partition("@")
        if address_revision and revision and address_revision != revision:
            raise CheckpointError(f"{address} and revision={revision!r} name different revisions")
        self.revision, self.token = address_revision or revision, token
        self.cache_dir = None if cache_dir is None else expand_path(cache_dir)

    def fetch_file(self, filename: str) -> Path:
        """Return the path of `filename` in the cache, after downloading it if necessary."""
        with _translate_hub_errors(self.repo_id):
            path = huggingface_hub.hf_hub_download(
                self.repo_id,
                filename,
                revision=self.revision,
                token=self.token,
                cache_dir=self.cache_dir,
                library_name=LIBRARY_NAME,
            )
        self.revision = Path(path).parent.name  # Snapshot directories are named by commit.
        return Path(path)


def push_checkpoint(
    repo_id: str,
    config: Config,
    state: Mapping[str, Tensor],
    *,
    private: bool,
    token: str | None,
    revision: str | None,
    message: str,
) -> str:
    """Upload the three files as one commit, and return its URL."""
    api = huggingface_hub.HfApi(token=token, library_name=LIBRARY_NAME)
    with _translate_hub_errors(repo_id):
        if "/" not in repo_id:
            repo_id = f"{api.whoami()['name']}/{repo_id}"
        name = f"hf-hub:{repo_id}" + (f"@{revision}" if revision else "")
        files = serialize_checkpoint(config, state, name)
        api.create_repo(repo_id, private=private, exist_ok=True)
        repository = api.model_info(repo_id)
        if private and not repository.private:
            raise CheckpointError(
                f"Hub repository {repo_id} is public: pass private=False to publish to it"
            )
        _check_replaceable(repository, token)
        if revision not in (None, "main"):
            api.create_branch(repo_id, branch=revision, exist_ok=True)
            repository = api.model_info(repo_id, revision=revision)
            _check_replaceable(repository, token)
        # With Xet, `upload_folder` may make several commits. `create_commit` always makes one.
        commit = api.create_commit(
            repo_id,
            [huggingface_hub.CommitOperationAdd(path, content) for path, content in files.items()],
            commit_message=message,
            revision=revision,
            parent_commit=repository.sha,
        )
    return commit.commit_url


def _check_replaceable(repository: huggingface_hub.ModelInfo, token: str | None) -> None:
    """Raise unless the revision has no model yet, or has a checkpoint of this library."""
    filenames = {file.rfilename for file in repository.siblings or ()}
    if filenames <= {".gitattributes", "README.md"}:  # The files of a new repository
        return
    message = f"Hub repository {repository.id} has files of another library: use another repo_id"
    if CONFIG_FILENAME not in filenames:
        raise CheckpointError(message)
    path = HubCheckpoint(repository.id, repository.sha, token, None).fetch_file(CONFIG_FILENAME)
    try:
        read_config(path)
    except CheckpointError as error:
        raise CheckpointError(message) from error


@contextmanager
def _translate_hub_errors(repo_id: str) -> Iterator[None]:
    try:
        yield
    except (OSError, errors.HFValidationError, httpx2.HTTPError) as error:
        raise CheckpointError(f"Hub repository {repo_id}: {_describe_error(error)}") from error


def _describe_error(error: BaseException) -> str:
    # A download that fails and is not cached reports the server's reply only as its cause.
    if isinstance(error, errors.LocalEntryNotFoundError):
        if not isinstance(error.__cause__, errors.HfHubHTTPError):
            return "the Hub cannot be reached, and the checkpoint is not in the cache"
        error = error.__cause__
    if isinstance(error, httpx2.TransportError):
        return "the Hub cannot be reached"
    if not isinstance(error, errors.HfHubHTTPError):
        return str(error)
    status = error.response.status_code
    causes_by_type = {
        errors.GatedRepoError: "it is gated: request access, and pass a token",
        errors.RepositoryNotFoundError: "it does not exist, or is private and needs a token",
        errors.RevisionNotFoundError: "it has no such revision",
        errors.RemoteEntryNotFoundError: f"a file is missing: not a {LIBRARY_NAME} model",
    }
    default = "server error: retry later" if status >= 500 else error.server_message or "rejected"
    causes = (cause for cls, cause in causes_by_type.items() if isinstance(error, cls))
    return f"{next(causes, _CAUSES_BY_STATUS.get(status, default))} (HTTP {status})"
