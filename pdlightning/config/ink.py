from pdlightning.config.section import Section


class Ink(Section):
    """Settings of `model.method: ink`."""
