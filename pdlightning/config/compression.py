from pdlightning.config.section import Section


class Compression(Section):
    """Settings of `model.method: compression`."""
