"""What a run shows, in sentences. Each module yields (topic, evidence, sentence)."""

from __future__ import annotations

import pandas as pd

from slurmbench._analysis.findings import causes, cautions, scaling, speed
from slurmbench._analysis.parts import Part

TOPICS = {
    "fastest": "Which is fastest?",
    "margin": "By how much?",
    "right": "Is it right?",
    "why": "What limits it?",
    "warning": "Warnings",
    "params": "Which params are best?",
    "scaling": "How does time scale?",
}


def findings(part: Part) -> pd.DataFrame:
    """A row per sentence. `evidence` names the table or figure that shows it, or the start of that name."""
    rows = [row for module in (speed, cautions, causes, scaling) for row in module.findings(part)]
    table = pd.DataFrame(rows, columns=["topic", "evidence", "text"])
    order = table["topic"].map({topic: index for index, topic in enumerate(TOPICS)})
    return table.iloc[order.argsort(kind="stable")].reset_index(drop=True)
