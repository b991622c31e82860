"""A loopback mock of the Hub, with the routes that huggingface_hub's client calls."""

import base64
import hashlib
import json
import re
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

TOKEN = "hf_test"


@dataclass
class Repository:
    private: bool
    commits: dict = field(default_factory=lambda: {"0" * 40: {}})
    branches: dict = field(default_factory=lambda: {"main": "0" * 40})


class Hub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.repositories, self.blobs = {}, {}


class Handler(BaseHTTPRequestHandler):
    def handle_request(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.is_authorized = self.headers.get("Authorization") == f"Bearer {TOKEN}"
        repository = r"([^/]+/[^/]+)"
        routes = {
            "/api/repos/create": self.create_repository,
            "/api/validate-yaml": self.validate_card,
            f"/api/models/{repository}/branch/(.+)": self.create_branch,
            f"/api/models/{repository}/preupload/.+": self.list_upload_modes,
            f"/api/models/{repository}/commit/(.+)": self.create_commit,
            rf"/{repository}\.git/info/lfs/objects/batch": self.list_upload_targets,
            f"/api/models/{repository}(?:/revision/(.+))?": self.describe_repository,
            "/blobs/(.+)": self.store_blob,
            f"/{repository}/resolve/([^/]+)/(.+)": self.download_file,
        }
        for pattern, handle in routes.items():
            if match := re.fullmatch(pattern, urlsplit(self.path).path):
                if self.command == "POST" and "yaml" not in pattern and not self.is_authorized:
                    return self.send_reply({"error": "Invalid credentials"}, 401)
                return handle(*map(unquote, filter(None, match.groups())))
        return self.send_reply({"error": f"no route for {self.path}"}, 400)

    do_GET = do_HEAD = do_POST = do_PUT = handle_request

    def send_reply(self, content, status=200, headers=None):
        data = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        for name, value in ({"Content-Length": len(data)} | (headers or {})).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(data)

    def validate_card(self):
        """Apply the documented rule that `license_name` and `license_link` occur together."""
        card = json.loads(self.body)["content"]
        if "gateway_error" in card:
            return self.send_reply(b"<html>Bad Gateway</html>", 502)
        if ("\nlicense_name:" in card) != ("\nlicense_link:" in card):
            return self.send_reply({"errors": [{"message": '"license_link" is required'}]}, 400)
        return self.send_reply({})

    def create_repository(self):
        request = json.loads(self.body)
        name = f"{request['organization']}/{request['name']}"
        exists = name in self.server.repositories
        private = request.get("private") or request.get("visibility") == "private"
        self.server.repositories.setdefault(name, Repository(private))
        self.send_reply({"url": f"{self.server.url}/{name}"}, 409 if exists else 200)

    def create_branch(self, name, branch):
        branches = self.server.repositories[name].branches
        branches.setdefault(branch, branches["main"])
        self.send_reply({})

    def describe_repository(self, name, branch="main"):
        repository = self.server.repositories[name]
        commit = repository.branches[branch]
        siblings = [{"rfilename": path} for path in repository.commits[commit]]
        self.send_reply(
            {"id": name, "sha": commit, "private": repository.private, "siblings": siblings}
        )

    def list_upload_modes(self, _name):
        paths = [file["path"] for file in json.loads(self.body)["files"]]
        modes = {path: "lfs" if path.endswith(".safetensors") else "regular" for path in paths}
        self.send_reply(
            {
                "files": [
                    {"path": p, "uploadMode": m, "shouldIgnore": False} for p, m in modes.items()
                ]
            }
        )

    def list_upload_targets(self, name):
        if name == "owner/full":
            return self.send_reply({"error": "Private repository storage limit reached"}, 403)
        objects = [
            item | {"actions": {"upload": {"href": f"{self.server.url}/blobs/{item['oid']}"}}}
            for item in json.loads(self.body)["objects"]
        ]
        return self.send_reply({"transfer": "basic", "objects": objects})

    def store_blob(self, digest):
        self.server.blobs[digest] = self.body
        self.send_reply({}, 200 if hashlib.sha256(self.body).hexdigest() == digest else 400)

    def create_commit(self, name, branch):
        repository = self.server.repositories[name]
        files = dict(repository.commits[repository.branches[branch]])
        for line in map(json.loads, self.body.splitlines()):
            if line["key"] == "file":
                files[line["value"]["path"]] = base64.b64decode(line["value"]["content"])
            elif line["key"] == "lfsFile":
                files[line["value"]["path"]] = self.server.blobs[line["value"]["oid"]]
        commit = repository.branches[branch] = hashlib.sha1(self.body).hexdigest()
        repository.commits[commit] = files
        self.send_reply(
            {"commitUrl": f"{self.server.url}/{name}/commit/{commit}", "commitOid": commit}
        )

    def download_file(self, name, revision, path):
        if name.startswith("status/"):
            return self.send_reply({}, int(name.removeprefix("status/")))
        repository = self.server.repositories.get(name)
        if repository is None or (repository.private and not self.is_authorized):
            return self.send_reply({}, 401, {"X-Error-Code": "RepoNotFound"})
        commit = repository.branches.get(revision, revision)
        if commit not in repository.commits:
            return self.send_reply({}, 404, {"X-Error-Code": "RevisionNotFound"})
        if (content := repository.commits[commit].get(path)) is None:
            return self.send_reply(
                {}, 404, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit}
            )
        tag = hashlib.sha256(content).hexdigest()
        return self.send_reply(content, 200, {"X-Repo-Commit": commit, "ETag": f'"{tag}"'})

    def log_message(self, *_):
        pass
