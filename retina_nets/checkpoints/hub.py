"""Checkpoints on the Hugging Face Hub."""

__lazy_modules__ = ["httpx2", "huggingface_hub"]

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import httpx2
import huggingface_hub
from huggingface_hub import errors

from retina_nets.checkpoints.config import LIBRARY_NAME
from retina_nets.checkpoints.writing import SerializedCheckpoint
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
    checkpoint: SerializedCheckpoint,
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
        api.create_repo(repo_id, private=private, exist_ok=True)
        repository = api.model_info(repo_id)
        if private and not repository.private:
            raise CheckpointError(
                f"Hub repository {repo_id} is public: pass private=False to publish to it"
            )
        files = _merge_with_repository(checkpoint, repository, revision, token)
        if revision not in (None, "main"):  # A new branch starts from `main`, which was checked.
            api.create_branch(repo_id, branch=revision, exist_ok=True)
            repository = api.model_info(repo_id, revision=revision)
            files = _merge_with_repository(checkpoint, repository, revision, token)
        # With Xet, `upload_folder` may make several commits. `create_commit` always makes one.
        commit = api.create_commit(
            repo_id,
            [huggingface_hub.CommitOperationAdd(path, content) for path, content in files.items()],
            commit_message=message,
            revision=revision,
            parent_commit=repository.sha,
        )
    return commit.commit_url


def _merge_with_repository(
    checkpoint: SerializedCheckpoint,
    repository: huggingface_hub.ModelInfo,
    revision: str | None,
    token: str | None,
) -> dict[str, bytes]:
    return checkpoint.merge_files(
        f"hf-hub:{repository.id}" + (f"@{revision}" if revision else ""),
        f"Hub repository {repository.id}",
        [file.rfilename for file in repository.siblings or ()],
        HubCheckpoint(repository.id, repository.sha, token, None).fetch_file,
    )


@contextmanager
def _translate_hub_errors(repo_id: str) -> Iterator[None]:
    try:
        yield
    except CheckpointError:
        raise
    except (
        OSError,
        ValueError,
        httpx2.HTTPError,
    ) as error:  # The client validates with ValueError.
        raise CheckpointError(f"Hub repository {repo_id}: {_describe_error(error)}") from error


def _describe_error(error: BaseException) -> str:
    # A download that fails and is not cached reports the server's reply only as its cause.
    if isinstance(error, errors.LocalEntryNotFoundError):
        if not isinstance(error.__cause__, errors.HfHubHTTPError):
            return "the Hub cannot be reached, and the checkpoint is not in the cache"
        error = error.__cause__
    if isinstance(error, httpx2.TransportError):
        return "the Hub cannot be reached"
    if isinstance(error, json.JSONDecodeError):
        return "the Hub's reply is not JSON: retry later"
    if not isinstance(error, errors.HfHubHTTPError):
        return " ".join(str(error).split())
    status = error.response.status_code
    causes_by_type = {
        errors.GatedRepoError: "it is gated: request access, and pass a token",
        errors.RepositoryNotFoundError: "it does not exist, or is private and needs a token",
        errors.RevisionNotFoundError: "it has no such revision",
        errors.RemoteEntryNotFoundError: f"a file is missing: not a {LIBRARY_NAME} model",
    }
    # The server's message distinguishes the causes of one status, such as a storage limit in 403.
    default = _CAUSES_BY_STATUS.get(status, "rejected")
    default = "server error: retry later" if status >= 500 else error.server_message or default
    causes = (cause for cls, cause in causes_by_type.items() if isinstance(error, cls))
    return f"{next(causes, default)} (HTTP {status})"
