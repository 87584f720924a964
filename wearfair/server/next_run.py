"""The settings with which a study's next run would begin."""

from wearfair.errors import UserError
from wearfair.model.encoders import maker_named
from wearfair.settings import Settings
from wearfair.strategies import check_tuning, strategy_named
from wearfair.study.folder import Study
from wearfair.sums.ledger import Ledger


def next_settings(study: Study) -> Settings:
    """`training.toml` as it is now, unless it cannot be run or breaks what participants were promised."""
    if not study.training_file.is_file():
        raise UserError(f"{study.training_file} is missing.")
    settings = Settings.of(study.training_file)
    try:
        check_tuning(settings)
        settings = strategy_named(settings.strategy).spelled_out(settings)
    except UserError as error:
        raise UserError(f"{study.training_file}: {error}") from None
    Ledger(study.ledger_file, settings.privacy.budget)
    return settings


def settings_to_serve(study: Study) -> Settings:
    """The server also needs the code of any encoder that they name."""
    settings = next_settings(study)
    if isinstance(settings.network.encoder, str):
        maker_named(settings.network.encoder)
    return settings


def settings_problem(study: Study) -> str:
    try:
        settings_to_serve(study)
    except UserError as error:
        return f"No new run can begin. {error}"
    return ""
