"""The table of what takes room, and the freeing."""

import math
from collections import Counter

import pandas as pd

from pdlightning.cleaning.caches import cache_items
from pdlightning.cleaning.items import Item, Use
from pdlightning.cleaning.stored import store_items
from pdlightning.console import notice, progress
from pdlightning.inference.errors import UserError
from pdlightning.tracking.connection import StoreError
from pdlightning.tracking.store import NoStoreError, open_store

_OPTIONS = {
    Use.OLD_CACHE: "--caches",
    Use.CHECKPOINT: "--checkpoints",
    Use.DELETED: "--deleted",
    Use.OTHERS: "--everyone",
}


def clean(
    *,
    caches: bool = False,
    checkpoints: bool = False,
    deleted: bool = False,
    days: float = 30,
    everyone: bool = False,
) -> pd.DataFrame:
    """Shows what takes the room in the cache and the store, and frees what is asked for.

    It never touches a registered model, an unfinished run, undelivered results, or a file that pdlightning
    didn't write.

    Args:
        caches: Frees the old caches. They are computed again when a run needs them.
        checkpoints: Frees the checkpoints of finished runs, which then can't get more epochs.
        deleted: Frees the files and models of deleted runs. Restoring such a run won't bring them back.
        days: A cache is old once it has not been used for this many days.
        everyone: Includes other users' runs, as far as the store lets you delete their files.

    Returns:
        A row for each use: `what`, the `count` and `bytes` that were found, the bytes `freed`, and the
        command's `option` that frees it.
    """
    if not (math.isfinite(days) and days >= 0):
        raise UserError(f"--days is {days}; give 0 or more.")
    items = list(cache_items(days))
    try:
        items += store_items(open_store(create=False), everyone)
    except NoStoreError as error:
        notice(str(error))
    asked = {Use.OLD_CACHE: caches, Use.CHECKPOINT: checkpoints, Use.DELETED: deleted}
    freed = _free([item for item in items if asked.get(item.use)])
    rows = []
    for use in Use:
        sizes = [item.size for item in items if item.use is use]
        if sizes or use in asked:
            rows.append((use.value, len(sizes), sum(sizes), freed[use], _OPTIONS.get(use, "")))
    return pd.DataFrame(rows, columns=["what", "count", "bytes", "freed", "option"])


def _free(items: list[Item]) -> Counter[Use]:
    """Returns the bytes that were freed. What this user may not delete is left, with a notice."""
    freed, refused = Counter[Use](), []
    for item in progress(items, "Freeing"):
        try:
            freed[item.use] += item.size if item.free and item.free() else 0
        except (StoreError, PermissionError) as error:
            if isinstance(error, StoreError) and not error.is_refusal:
                raise
            refused.append(error)
    if refused:
        notice(
            f"You may not delete {len(refused)} of these, so they are left. The store's admin can run "
            f"this command with --everyone. {refused[0]}"
        )
    return freed
