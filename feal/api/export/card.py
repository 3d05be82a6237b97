"""A model card gives the data, the labels, each site's scores, and the limits. It holds no sample."""

import json
import textwrap
from pathlib import Path

from feal.api.export import inputs
from feal.report import closing, status, words
from feal.report.results import Run
from feal.storage.folders import RunFolder
from feal.storage.records import ModelRecord, strategy_label
from feal.targets import target_for

TITLE = "# Model card"
RUNNING = """\
import json, onnxruntime

session = onnxruntime.InferenceSession({file})
about = json.loads(session.get_modelmeta().custom_metadata_map["feal"])
batch = {call}
probabilities, alpha = session.run(None, {{"input": batch}})"""
LIMITS = """\
- It is research software's output, not a medical device.
- The scores hold for samples like those of the test sets. A new site, device or population may score far
lower.
- The file gives probabilities for any input. Abstention and prediction sets need `feal predict`.
- Weights can reveal something of the training data. No differential privacy was used."""


def text(record: ModelRecord, folder: Path, site: str | None, file: str) -> str:
    experiment, model = record.experiment, record.experiment.model
    personal = model.personalise or experiment.train.sharing == "local"
    whose = f"that of the site {site}, where it has its own" if personal and site else "shared by all sites"
    omega = "ω = " + ", ".join(f"{weight:.2f}" for weight in record.omega) if record.omega else "none"
    facts = {
        "File": file,
        "Task": record.agreed.task,
        "Classes": ", ".join(record.agreed.classes),
        "Network": f"{strategy_label(model.backbone)} backbone{', frozen' * model.frozen}, "
        f"{strategy_label(model.head)} head",
        "Model": whose,
        "Calibration": omega,
        "Labels chosen by": f"{strategy_label(experiment.query.strategy)}, in "
        f"{words.count(record.cycle, 'cycle')}",
        "Labels given by": "annotators" if experiment.query.oracle == "human" else "the data set",
    }
    sections = {
        "Model": _verbatim("\n".join(f"{key}: {words.printable(value)}" for key, value in facts.items()))
    }
    sections |= _of_run(Run.read(folder)) if RunFolder(folder).run_file.is_file() else {}
    if personal and "Scores" in sections:
        sections["Scores"] += (
            "\n\nThese are the scores of the sites' own models, and not of one that they share."
        )
    sections["Use"] = _use(record, file)
    sections["Limits"] = LIMITS
    return "\n\n".join([TITLE, *(f"## {title}\n\n{body}" for title, body in sections.items())]) + "\n"


def _use(record: ModelRecord, file: str) -> str:
    about, programs = inputs.describe(record), inputs.programs(record)
    first, *others = programs
    calls = "".join(f"  # Or {call}." for call in others)
    return "\n\n".join(
        [
            "The input, named `input`, is described here and in the file's metadata under `feal`.",
            _verbatim(json.dumps(about, indent=1, ensure_ascii=False)),
            *inputs.notes(about),
            "This code prepares a sample as `feal predict` does, and runs the model on it.",
            *(f"```python\n{source}```" for source in programs.values()),
            _verbatim(RUNNING.format(file=json.dumps(file), call=first + calls)),
            target_for(record.agreed).outputs,
        ]
    )


def _of_run(run: Run) -> dict[str, str]:
    sites, last = run.record.sites, run.cycles[-1]
    counts = zip(run.record.agreed.classes, last.fitted_counts(), strict=False)
    data = [
        f"{run.record.title}: {sum(site.pool for site in sites.values()):,} samples in the pools of "
        f"{words.count(len(sites), 'site')}.",
        f"Trained on these {run.target.counted}: "
        f"{', '.join(f'{count:,} of {name}' for name, count in counts)}.",
        *run.record.warnings,
    ]
    scores = "\n".join([closing.sites_table(run).text(100), "", *status.of_run(run).scored()])
    return {"Data and labels": _verbatim("\n".join(map(words.printable, data))), "Scores": _verbatim(scores)}


def _verbatim(lines: str) -> str:
    """Indent lines, so that a user's names stay text."""
    return textwrap.indent(lines, "    ")
