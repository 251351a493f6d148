"""The sentences that go with the ranking, on the page and in the terminal."""

from __future__ import annotations

from collections.abc import Sequence

from slurmbench._analysis import words
from slurmbench._analysis.findings import Statement
from slurmbench._analysis.parts import BUSY_DEVICE

MOST_SENTENCES = 3


def chosen(findings: Sequence[Statement]) -> list[Statement]:
    """The findings to show first: what changed, who is fastest, what went wrong, and then the rest."""

    def on(topic: str, alarming: bool = False) -> list[Statement]:
        return [each for each in findings if each.topic == topic and (each.alarming or not alarming)]

    changes = [*on("matched"), *on("history")]
    # A failure of a variant whose revisions are under suspicion is most likely told already.
    told = {name.split(" ")[0] for each in changes if each.alarming for name in words.named_in(each.text)}
    failures = [each for each in on("right", alarming=True) if not told.issuperset(words.named_in(each.text))]
    candidates = [
        *changes[: MOST_SENTENCES - 1],
        *(failures[:1] if changes else []),
        *changes,
        *on("fastest")[:1],
        *failures[:2],
        *on("margin")[:1],
        *on("params")[:1],
        # Of why a kernel is slow, only the cause of a gap is an answer.
        *[each for each in on("why") if each.brief][:1],
        *on("cost")[:1],
        *on("right")[:1],
    ]
    return list(dict.fromkeys(candidates))[:MOST_SENTENCES]


def sentences(findings: Sequence[Statement]) -> list[Statement]:
    """The chosen findings in their short forms, with a doubt about the device said only once."""
    said: list[Statement] = []
    for each in chosen(findings):
        text = each.brief or each.text
        if any(BUSY_DEVICE in earlier.text for earlier in said):
            text = text.replace(BUSY_DEVICE, "")
        said.append(each._replace(text=text))
    return said
