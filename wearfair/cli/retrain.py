"""`wearfair retrain`."""

from wearfair.cli import app
from wearfair.cli.server import StudyFolder


@app.command(rich_help_panel="Deploy")
def retrain(study: StudyFolder) -> None:
    """Train a new model on participants' rows as they are now. It is released only if it passes the gate."""
    from wearfair.server.next_run import next_settings
    from wearfair.study.folder import Study
    from wearfair.study.monitoring_rounds import ask_for_retraining

    opened = Study(study)
    next_settings(opened)
    run = ask_for_retraining(opened, "The operator asked for it.")
    print(f"Run {run} begins {'now' if opened.status().running else 'when the server next starts'}.")
