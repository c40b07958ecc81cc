"""Settings of `model.method: sbr`."""

from typing import Literal

from pydantic import Field

from pdlightning.config.section import Section


class SbrConfig(Section):
    """The `sbr` section: which measures the logistic model reads."""

    measures: Literal["all", "putamen"] = "all"  # `putamen` is the worse putamen's binding ratio alone
    inner_folds: int = Field(5, ge=2, le=20)
