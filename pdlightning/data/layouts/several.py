"""A folder for each source, such as drawings/ and tablet/, each in a layout of its own."""

from pdlightning.data.layouts.base import Layout


class Several(Layout):
    """Sources whose layouts differ. Naming it also says that each source numbers its people by itself."""

    name = "sources"
