"""Why a site's scores flatter the model. The words go to the server, so they hold counts and never ids."""

from typing import TYPE_CHECKING

import numpy as np

from feal.annotation import roles
from feal.annotation.ledger import AUDIT

if TYPE_CHECKING:
    from feal.site.workspace import Workspace


def of_audit(site: "Workspace") -> list[str]:
    """An audit takes whole patients, but only those known when it is drawn, and only within its site."""
    pool, experiment = site.data.pool, site.experiment
    if not experiment.query.audit:
        return []
    row_of = {sample: row for row, sample in enumerate(pool.ids)}
    entries = [entry for entry in site.ledger.entries(site.ledger.latest_cycle()) if entry.id in row_of]
    audit = np.array([row_of[entry.id] for entry in entries if entry.role == AUDIT], np.intp)
    taught = [row_of[entry.id] for entry in entries if entry.role != AUDIT]
    if not entries and len(site.data.shared):
        audit = roles.audit(pool.groups, experiment.query.audit, site.rng("audit"))
    leaking = np.isin(pool.groups[audit], pool.groups[taught])
    if experiment.train.sharing != "local":
        leaking |= np.isin(audit, site.data.shared)
    if not leaking.any():
        return []
    return [
        f"The audit at site '{site.name}' leaks: {leaking.sum()} of its {len(audit)} samples share a group "
        "or their content with a training sample. Scores will flatter the model."
    ]
