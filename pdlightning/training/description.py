"""What the UI says of a finished run, at the top of its page."""

from collections.abc import Mapping

from pdlightning.caveats import caveats_of, explain_caveats
from pdlightning.evaluation.summary import TITLES, Summary
from pdlightning.tracking.states import PROGRESS, STOPPED_EARLY

_MAIN = ("auroc", "accuracy", "recall", "specificity")


def describe_result(
    summary: Summary | None, metrics: Mapping[str, float], tags: Mapping[str, str]
) -> list[str]:
    """Returns the run's caveats, result and length of training, as paragraphs of Markdown."""
    if summary:
        shown = ", ".join(
            f"{TITLES[name]} {summary.text(name)}" for name in _MAIN if f"test/{name}" in metrics
        )
        result = (
            f"Test set, {summary.counts()}, with 95% intervals: {shown}. Always answering the most common "
            f"class gives an accuracy of {summary.majority:.3f}. {summary.verdict()}"
        )
    else:
        found = {name: metrics[f"best_val/{name}"] for name in _MAIN if f"best_val/{name}" in metrics}
        shown = ", ".join(f"{TITLES[name]} {value:.3f}" for name, value in found.items())
        result = "The test set was not scored." + f" On the validation set: {shown}." * bool(shown)
    length = f"Trained for {tags[PROGRESS]}." if PROGRESS in tags else ""
    return with_caveats([result.rstrip(), tags.get(STOPPED_EARLY, length)], tags)


def with_caveats(paragraphs: list[str], tags: Mapping[str, str]) -> list[str]:
    """Names the caveats first and explains them last, since the UI shows only four lines without a click."""
    if not (caveats := caveats_of(tags)):
        return paragraphs
    first = f"**{', '.join(caveats).capitalize()}.** {paragraphs[0]}"
    return [first, *paragraphs[1:], "\n".join(f"- {meaning}" for meaning in explain_caveats(tags))]
