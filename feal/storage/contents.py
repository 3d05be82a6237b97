"""Which files in a run's or a benchmark's folder are feal's records. People keep files there too."""

import re
from pathlib import Path

_SERVER = (
    r"(run|waiting|benchmark)\.json|(metrics|costs|omega)\.csv|cycles/\d+\.json"
    r"|(model|checkpoint|onward-\d+)\.safetensors"
)
_SITE = (
    r"(schema|readers|erased)\.json|(labels|predictions)\.csv|error\.log|ledger\.sqlite(-journal)?"
    r"|roster\.safetensors|(state|views)/[a-z]+(-\d+)*\.(safetensors|json)|masks/[0-9a-f]{16}-[^/]+"
    r"|cards/(cycle-\d+\.json|[a-z]{12}(\.guess)?\.(png|wav|safetensors))|queue/answers\.sqlite(-journal)?"
)
_HIDDEN = r"(.*/)?\.((\w+\.)?lock|[0-9a-f]{32}\.partial|[^/]+\.feal|erasing\.json)"
_RECORD = re.compile(f"(alone/[^/]+/)?({_SERVER})|(sites/[^/]+/)?({_SITE})|{_HIDDEN}")


def is_record(file: Path, run: Path) -> bool:
    """Whether a file in the folder of a run, or of a real centre's part in one, is among feal's records."""
    return bool(_RECORD.fullmatch(file.relative_to(run).as_posix())) and not file.is_symlink()
