"""How many cores there are to use."""

import os


def count_cores(*, whole_machine: bool = False) -> int:
    """Counts the cores that this process may compute on: all, unless OMP_NUM_THREADS gives it fewer.

    `whole_machine` ignores that variable. It is for decoding files and for placing workers, since
    torchrun and many clusters set it to 1.
    """
    from joblib import cpu_count  # knows about affinity and containers' quotas

    share = "" if whole_machine else os.environ.get("OMP_NUM_THREADS", "")
    return max(1, min(int(share), cpu_count())) if share.isdecimal() else cpu_count()
