"""The real Hub client against a loopback server, each side in a new process."""

import socket

import pytest
import torch
from safetensors.torch import load_file
from support.hub_server import Repository
from support.networks import (
    ARCHITECTURES,
    create_perturbed_model,
)

import retina_nets
from retina_nets.data.preprocessing import Preprocessing

pytestmark = pytest.mark.slow

PUSH_PROGRAM = """
import sys, retina_nets
for name in sys.argv[1:]:
    retina_nets.create_model(f"local-dir:{name}").push_to_hub(f"owner/{name}")
"""
PULL_PROGRAM = """
import sys, torch, retina_nets, safetensors.torch
torch.manual_seed(0)
x, outputs = torch.randn(1, 3, 40, 33), {}
for name in sys.argv[1:]:
    model = retina_nets.from_pretrained(f"owner/{name}")
    outputs[name] = model(x)
    print(model.preprocessing)
safetensors.torch.save_file(outputs, "outputs.safetensors")
"""
LOAD_PROGRAM = """
import sys, time, retina_nets
time.sleep = lambda _: None  # The client's delay between retries
for name in sys.argv[1:]:
    try:
        print(retina_nets.create_model(f"hf-hub:{name}").architecture)
    except retina_nets.RetinaNetsError as error:
        print(str(error).splitlines()[0])
"""


def test_push_then_pull_then_pull_offline(hub, tmp_path):
    networks = {name: create_perturbed_model(name) for name in ARCHITECTURES}
    networks["timm"] = create_perturbed_model("dt_net", encoder_name="test_resnet")
    networks["odd"] = create_perturbed_model(
        "ma_dunet", classes=2, widths=[8] * 4, fusion="mfb", window=32
    )
    networks["odd"].preprocessing = Preprocessing("clahe", 100, 200)
    for name, network in networks.items():
        network.save_pretrained(tmp_path / name)
    hub.run_python("-c", PUSH_PROGRAM, *networks)
    for name, repository in hub.repositories.items():
        _, files = repository.commits.values()
        assert repository.private
        assert set(files) == {"README.md", "config.json", "model.safetensors"}
        assert f'create_model("hf-hub:{name}")'.encode() in files["README.md"]
        assert not any(b"local-dir" in c or bytes(tmp_path) in c for c in files.values())
    torch.manual_seed(0)
    x = torch.randn(1, 3, 40, 33)
    for offline in ("0", "1"):
        output = hub.run_python("-c", PULL_PROGRAM, *networks, HF_HUB_OFFLINE=offline)
        assert output.splitlines() == [str(net.preprocessing) for net in networks.values()]
        outputs = load_file(tmp_path / "outputs.safetensors")
        assert all(torch.equal(outputs[name], net(x)) for name, net in networks.items())
        hub.repositories.clear()


def test_revisions_and_each_cause_of_failure(hub):
    hub.run_python(
        "-c",
        "import retina_nets as r; r.UNet().push_to_hub('owner/open', private=False);"
        "r.DUNet().push_to_hub('owner/open', private=False, revision='next');"
        "r.UNet().push_to_hub('owner/secret')",
    )
    files = hub.repositories["owner/open"].commits[hub.repositories["owner/open"].branches["main"]]
    for name, content in {
        "empty": {},
        "foreign": {"config.json": b'{"model_type": "bert"}'},
        "cut": files | {"model.safetensors": files["model.safetensors"][:5000]},
    }.items():
        hub.repositories[f"owner/{name}"] = Repository(
            False, {"1" * 40: content}, {"main": "1" * 40}
        )
    expected = {
        "owner/open": "unet",
        "owner/open@next": "dunet",
        "owner/open@never": "no such revision",
        "owner/secret": "private and needs a token",
        "owner/missing": "does not exist",
        "owner/empty": "not a retina-nets model",
        "owner/foreign": "not a retina-nets checkpoint",
        "owner/cut": "truncated",
        "status/401": "(HTTP 401)",
        "status/403": "permission denied",
        "status/404": "(HTTP 404)",
        "status/429": "too many requests",
        "status/500": "server error",
        "a/b/c": "Repo id must be",
    }
    output = hub.run_python("-c", LOAD_PROGRAM, *expected, HF_TOKEN="").splitlines()
    for line, cause in zip(output, expected.values(), strict=True):
        assert cause in line


def test_refused_push_changes_nothing(hub):
    foreign_files = {"config.json": b'{"model_type": "bert"}', "model.safetensors": b"weights"}
    hub.repositories["owner/foreign"] = Repository(
        True, {"1" * 40: foreign_files}, {"main": "1" * 40}
    )
    hub.repositories["owner/public"] = Repository(False)
    program = """
import retina_nets
unserializable = retina_nets.UNet(widths=range(4, 6))
for name in ("foreign", "public", "new"):
    try:
        (unserializable if name == "new" else retina_nets.UNet()).push_to_hub(f"owner/{name}")
    except retina_nets.RetinaNetsError as error:
        print(error)
"""
    lines = hub.run_python("-c", program).splitlines()
    for line, cause in zip(
        lines, ["not from a retina-nets checkpoint", "is public", "JSON data"], strict=True
    ):
        assert cause in line
    assert {name: len(r.commits) for name, r in hub.repositories.items()} == {
        "owner/foreign": 1,
        "owner/public": 1,
    }


def test_push_keeps_user_text_and_reports_each_cause_of_rejection(hub):
    cards = {
        "notes": b"---\nlicense: mit\n---\n# Notes on our camera\n",
        "full": b"",
        "invalid": b"---\nlicense_name: ours\n---\n",
        "gateway": b"gateway_error",
    }
    for name, card in cards.items():
        commits = {"1" * 40: {"README.md": card}}
        hub.repositories[f"owner/{name}"] = Repository(True, commits, {"main": "1" * 40})
    program = """
import sys, retina_nets
for architecture, name in [("dunet", "notes"), *(("unet", name) for name in sys.argv[1:])]:
    try:
        retina_nets.create_model(architecture).push_to_hub(f"owner/{name}")
    except retina_nets.errors.CheckpointError as error:
        print(error)
"""
    lines = hub.run_python("-c", program, *cards).splitlines()
    causes = "storage limit reached (HTTP 403)", '"license_link" is required', "retry later"
    assert all(line.endswith(cause) for line, cause in zip(lines, causes, strict=True)), lines
    card = [*hub.repositories["owner/notes"].commits.values()][-1]["README.md"].decode()
    assert [card.count(text) for text in ("license: mit", "our camera", "# unet")] == [1, 1, 1]
    assert "dunet" not in card


def test_no_network(hub):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        endpoint = f"http://127.0.0.1:{closed.getsockname()[1]}"
        assert "cannot be reached" in hub.run_python(
            "-c", LOAD_PROGRAM, "owner/any", HF_ENDPOINT=endpoint
        )


def test_publish(hub):
    hub.run_python("-m", "retina_nets", "publish", "--owner", "owner")
    assert sorted(hub.repositories) == [f"owner/{name}" for name in retina_nets.list_pretrained()]
    assert all(repository.private for repository in hub.repositories.values())
