"""The first import of the process that workers are forked from. Nothing else should import it."""

import gc

from pdlightning.process import RARE_COLLECTIONS

# The libraries that follow make a million lasting objects, and each collection would visit them all.
gc.set_threshold(RARE_COLLECTIONS)
