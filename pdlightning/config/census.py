from pdlightning.config.section import Section


class Census(Section):
    """Settings of `model.method: census`."""
