"""The command line of the speed benchmarks."""

from collections.abc import Sequence
from pathlib import Path

import click
import cv2
import torch

from benchmarks.speed import deform_conv, gpu, kernels, networks, photos, studies, workflows
from benchmarks.storage import RESULTS_DIRECTORY, save_rows
from retina_nets.utils.formatting import format_markdown_table

CPU_SECTIONS = {
    "operator": deform_conv.measure_operator,
    "kernels": kernels.measure_kernels,
    "layers": kernels.measure_layers,
    "networks": networks.measure_networks,
    "predict": photos.measure_predict,
    "workflows": workflows.measure_workflows,
    "startup": photos.measure_startup,
    "directories": photos.measure_directories,
    "studies": studies.measure_studies,
}
SECTIONS = CPU_SECTIONS | {"gpu": gpu.measure_gpu}


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(list(SECTIONS)))
@click.option("--results", default=RESULTS_DIRECTORY, type=click.Path(path_type=Path))
def main(names: Sequence[str], results: Path) -> None:
    """Run the named sections, or all but gpu, on one thread unless a column says otherwise."""
    if "gpu" in names and not torch.cuda.is_available():
        raise click.ClickException("The section gpu requires a CUDA device.")
    torch.set_num_threads(1)
    torch.manual_seed(0)
    cv2.setNumThreads(1)
    for name in names or CPU_SECTIONS:
        rows = SECTIONS[name]()
        columns = list(dict.fromkeys(key for row in rows.values() for key in row))
        cells = [[case, *map(row.get, columns)] for case, row in rows.items()]
        click.echo(format_markdown_table([name, *columns], cells))
        device = (
            torch.cuda.get_device_name()
            if name == "gpu"
            else torch.cpu.get_capabilities()["cpu_name"]
        )
        environment = {"device": device, "torch": torch.__version__}
        save_rows(f"speed_{name}", {"environment": environment} | rows, results)


if __name__ == "__main__":
    main()
