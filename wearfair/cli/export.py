"""`wearfair export`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from wearfair.cli import Encoder, app


@app.command()
def export(
    model: Annotated[Path, Argument(help="A model's folder, or the run, study or kit that holds it.")],
    onnx: Annotated[Path, Option(metavar="FILE", help="The .onnx file to write.")],
    encoder: Encoder = None,
) -> None:
    """Write the whole predictor as one ONNX file, for Android and iOS apps."""
    from wearfair.errors import UserError
    from wearfair.model.export import export_onnx
    from wearfair.model.model import Model

    if onnx.suffix.lower() != ".onnx" or onnx.is_dir():
        raise UserError(f"--onnx takes the name of a file that ends in .onnx, not {onnx}.")
    loaded = Model.load(model, encoder=encoder)
    onnx.parent.mkdir(parents=True, exist_ok=True)
    export_onnx(loaded, onnx)
    source = ", from a model of synthetic data" if loaded.manifest.synthetic else ""
    print(f"Wrote {onnx} ({onnx.stat().st_size / 1000:,.0f} kB){source}.")
