"""Settings that belong to another method than the one that runs. None is dropped silently."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence

from pdlightning.config.methods import known_methods
from pdlightning.console import notice
from pdlightning.inference.errors import UserError

METHOD = "model.method"


def refuse_unused(layers: Sequence[Collection[str]], methods: Collection[str], origin: str = "") -> None:
    """Raises UserError for a key that none of these methods uses.

    `layers` hold the keys of each place that sets some, such as a file and then the command line. Those
    before the last place that chooses the method were written for another one, and are let through. So is
    `trainer`, which says where a network would run, and which a job script may add to every command.
    """
    start = max((index for index, keys in enumerate(layers) if METHOD in keys), default=0)
    for key in (key for keys in layers[start:] for key in keys if not key.startswith("trainer.")):
        if (users := _users_of(key)) and not set(users) & set(methods):
            where = f"{origin}: " if origin else ""
            raise UserError(
                f"{where}{key} is a setting of {METHOD}={' or '.join(users)}, and has no effect on "
                f"{' or '.join(dict.fromkeys(methods))}. Remove it, or change {METHOD}."
            )


def say_unused(keys: Iterable[str], method: str) -> None:
    """Prints which of these keys the method doesn't use, if any."""
    by_section = defaultdict(list)
    for key in dict.fromkeys(keys):
        if (users := _users_of(key)) and method not in users:
            by_section[key.partition(".")[0]].append(key)
    listed = [", ".join(own) if len(own) < 5 else f"the section {name}" for name, own in by_section.items()]
    if listed:
        notice(f"Not used by {METHOD}={method}: {', '.join(listed)}.")


def _users_of(key: str) -> list[str]:
    """Returns the methods that read a key. For a key that belongs to no method, the list is empty."""
    section = key.partition(".")[0]
    return [name for name, method in known_methods().items() if key != METHOD and section in method.sections]
