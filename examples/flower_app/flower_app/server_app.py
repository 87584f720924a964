"""The server: train Flare, save the model, and audit it on the held-out participants."""

from pathlib import Path

from flwr.app import Context
from flwr.serverapp import Grid, ServerApp

from wearfair import Flare, audit_on_nodes

app = ServerApp()


@app.main()
def main(grid: Grid, context: Context) -> None:
    options = context.run_config
    settings = {
        "flare": {"most_clusters": options["most-clusters"]},
        "levels": {"sex": ["female", "male"], "device": ["band", "watch"]},
    }
    strategy = Flare(config=settings, label_delay=1)  # a day's label is known on the next day
    result = strategy.start(grid, num_rounds=options["num-server-rounds"])
    print(result)

    out = Path(options["out"]).resolve()
    strategy.model.save(out / "model")
    audit = audit_on_nodes(strategy, out=out)
    print(f"Macro F1 on held-out participants: {audit.f1.value:.3f}. The model and the report are in {out}.")
