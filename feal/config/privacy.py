"""Whether an experiment's replies are masked. The server and each centre work it out alike."""

from feal.config import plugins
from feal.config.experiment import Experiment


def reasons_for_plain(experiment: Experiment) -> list[str]:
    """Say which settings need more than the sum over all centres, and why."""
    train, rule = experiment.train, experiment.train.aggregation
    subtracted = "gives sums over different centres, whose difference is one centre's reply"
    reasons = {
        "privacy.secure = false turns masking off": experiment.privacy.secure is False,
        f'train.aggregation = "{rule}" reads each centre\'s weights': (
            rule == "median" or plugins.is_plugin(rule)
        ),
        f"train.participation = {train.participation:g} {subtracted}": train.participation < 1,
        f"faults.quorum = {experiment.faults.quorum:g} {subtracted}": experiment.faults.quorum < 1,
        'train.sharing = "local" reads each centre\'s model': train.sharing == "local",
        'train.sharing = "central" moves the samples': train.sharing == "central",
        "data.hold_out reads one centre's scores": experiment.data.hold_out is not None,
    }
    return [reason for reason, holds in reasons.items() if holds]


def is_masked(experiment: Experiment, real: bool) -> bool:
    """Say whether the server is to learn sums alone, at `real` centres or in a simulation."""
    secure = experiment.privacy.secure
    return secure is True or (real and not reasons_for_plain(experiment))


def conflict(experiment: Experiment) -> str | None:
    """Say why an experiment that insists on masks cannot have them, if it cannot."""
    if experiment.privacy.secure is not True or not (reasons := reasons_for_plain(experiment)):
        return None
    return (
        f"privacy.secure = true shows the server only sums over all centres, but {', and '.join(reasons)}. "
        'Change that, or set privacy.secure = "auto", under which every real centre needs plain = true.'
    )
