"""What a reader must know about a result. Every table, card and summary words it the same way."""

from collections.abc import Mapping

AS_PUBLISHED = "as published"
PHANTOM = "phantom data"
ONE_CLASS = "answers one class"
UNVERIFIED = "subjects unverified"
DIVERGED = "diverged"
PRUNED = "pruned"
SHUFFLED = "shuffled labels"
UNCHECKED = "overlap unchecked"
# The properties that may predict the class by themselves, by their tags.
CONFOUNDS = {
    "confound.size": "image size",
    "confound.background": "background",
    "confound.scale": "intensity scale",
    "confound.format": "file format",
    "confound.site": "site",
    "confound.scanner": "scanner",
}
MEMBER_CHANGED = "a member has changed"
MEMBER_CHANGED_TAG = "member_changed"
CAVEATS_TAG = "pdlightning.caveats"  # all of a run's in one line, for the UI's list

CAVEAT_OF_TAG = {
    "as_published": AS_PUBLISHED,
    "phantom": PHANTOM,
    "subjects_unverified": UNVERIFIED,
    "one_class": ONE_CLASS,
    "diverged": DIVERGED,
    "pruned": PRUNED,
    "overlap_unchecked": UNCHECKED,
    **{tag: f"confounded by {name}" for tag, name in CONFOUNDS.items()},
    MEMBER_CHANGED_TAG: MEMBER_CHANGED,
}
_CONFOUNDED = "The {} alone predicts the class, so good figures may owe nothing to the disease."
MEANINGS = {
    AS_PUBLISHED: "A paper's own procedure was followed, with its leaks. The figures are optimistic.",
    PHANTOM: "The data is synthetic. The figures say nothing about patients.",
    UNVERIFIED: "The files don't say whose they are, so one person may be in both training and test sets.",
    UNCHECKED: "IDs were not compared with the training data, so the model may have seen these people.",
    ONE_CLASS: "The model, or that of at least one seed, gave the same answer for every sample.",
    DIVERGED: "Training diverged before its last epoch.",
    MEMBER_CHANGED: "This result was made from another run, which has been resumed since.",
    PRUNED: "A sweep ended this trial early.",
    SHUFFLED: "A control: labels were permuted between subjects, so the result should be at chance.",
    **{CAVEAT_OF_TAG[tag]: _CONFOUNDED.format(name) for tag, name in CONFOUNDS.items()},
}


def caveats_of(tags: Mapping[str, str]) -> list[str]:
    """Returns the short caveats that a run's tags call for."""
    caveats = [caveat for tag, caveat in CAVEAT_OF_TAG.items() if tags.get(tag) == "true"]
    return caveats + [SHUFFLED] * (tags.get("control") == "shuffled-labels")


def explain_caveats(tags: Mapping[str, str]) -> list[str]:
    """Returns an explanation of each of a run's caveats."""
    return [MEANINGS[caveat] for caveat in caveats_of(tags)]
