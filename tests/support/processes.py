"""Python and the command line, in this process and in new ones."""

import os
import subprocess
import sys
from pathlib import Path

from click.testing import CliRunner

from retina_nets.cli import main

TORCHRUN = (
    "-m",
    "torch.distributed.run",
    "--nproc-per-node=2",
    "--standalone",
    "--local-addr=127.0.0.1",
)


def run_python(*arguments, cwd=None, **environment):
    """Run Python in a new process, and return its standard output."""
    search_path = [str(Path(__file__).parents[1]), *filter(None, [os.environ.get("PYTHONPATH")])]
    result = subprocess.run(
        [sys.executable, *map(str, arguments)],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(search_path)} | environment,
        cwd=cwd,
        capture_output=True,
        text=True,
        timeout=900,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def run_command(*arguments, exit_code=0):
    """Run `retina-nets` in this process, and return its output."""
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == exit_code, result.output
    return result.output
