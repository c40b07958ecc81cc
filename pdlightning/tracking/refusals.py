"""What the store refused of a run, and what the user can do about it."""

from dataclasses import dataclass
from typing import Self

from pdlightning.inference.errors import UserError
from pdlightning.tracking.connection import StoreError
from pdlightning.tracking.outbox import Message, Outbox

THE_MODEL = "the model"
_NAMES_SHOWN = 5
_REMEDIES = {
    413: "Raise the size limit of the proxy in front of the server (client_max_body_size in nginx)",
    403: "Ask the server's admin for the permission",
    None: "Check that the artifact store works, and that no proxy cuts off large uploads",
}


class UndeliveredError(UserError):
    """A run has finished, and the store has refused one of its results."""


def refusal(
    message: Message, names: list[str], error: StoreError, is_result: bool = False, is_needed: bool = False
) -> Message:
    """Returns the message with why it was refused. A run can't be used without one that `is_needed`."""
    remedy = _REMEDIES.get(error.status, "Ask the server's admin why")
    cause = f"{str(error).rstrip('.')}. {remedy}, then run `pdlightning sync`."
    return message | {"names": names, "cause": cause, "is_result": is_result, "is_needed": is_needed}


@dataclass(frozen=True)
class Refusals:
    """All that an outbox has set aside."""

    subject: str  # such as "the model, split.csv"; empty if nothing was refused
    explanation: str  # with the causes and the remedies
    is_result: bool
    is_needed: bool

    @classmethod
    def of(cls, outbox: Outbox) -> Self:
        """Reads them from the outbox."""
        messages = [outbox.read(path) for path in outbox.refused()]
        messages = sorted((m for m in messages if "names" in m), key=lambda m: THE_MODEL not in m["names"])
        names = list(dict.fromkeys(name for message in messages for name in message["names"]))
        more = len(names) - _NAMES_SHOWN
        subject = ", ".join(names[:_NAMES_SHOWN]) + (f" and {more} more" if more > 0 else "")
        log_again = f"To log what a damaged message held, run `pdlightning resume {outbox.run_id}`."
        causes = list(dict.fromkeys(message.get("cause", log_again) for message in messages))[:2]
        explanation = f"The store lacks {subject} of run {outbox.run_id}. A copy is kept in {outbox.folder}."
        return cls(
            subject,
            " ".join([explanation, *causes]),
            any(message["is_result"] for message in messages),
            any(message["is_needed"] for message in messages),
        )
