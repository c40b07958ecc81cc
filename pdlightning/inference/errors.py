"""The errors that are shown to the user as a message, without a traceback."""


class UserError(Exception):
    """A mistake that the user can mend. The message names the file or key, the cause and the fix."""


class InputError(UserError):
    """One file that can't be used. The message gives the cause; the caller knows the file."""
