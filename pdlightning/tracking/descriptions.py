"""Brings a run's description and caveats in the store up to date with its status."""

from collections.abc import Mapping, Sequence
from urllib.parse import quote

from pdlightning.caveats import MEANINGS, MEMBER_CHANGED, MEMBER_CHANGED_TAG
from pdlightning.tracking import heartbeat
from pdlightning.tracking.connection import suppress_codes
from pdlightning.tracking.markdown import as_markdown
from pdlightning.tracking.notes import own_paragraphs
from pdlightning.tracking.states import CAUSE, FINAL, state_tags
from pdlightning.tracking.store import MODEL_ID, Store, pages


def show_state(
    store: Store,
    run_id: str,
    status: str,
    result: Sequence[str] = (),
    cause: str = "",
    is_final: bool = False,
) -> None:
    """Describes a run that has this status, or is about to. `is_final` says that a resume can't help."""
    tags = store.client.get_run(run_id).data.tags
    state = {CAUSE: cause, FINAL: "true" * is_final, heartbeat.CLOSED: ""}
    now = {key: value for key, value in (tags | state).items() if value}
    earlier = _earlier_versions(store, run_id, tags) if result and "resumes" in tags else []
    _update(store, run_id, tags, state | state_tags(run_id, status, now, [*earlier, *result]))


def show_member_changed(store: Store, run_id: str) -> None:
    """Marks a run that was made from another one, which has a new model by now."""
    run = store.run(run_id)
    changes = {MEMBER_CHANGED_TAG: "true"}
    if run.is_up_to_date:
        result = [f"**{MEANINGS[MEMBER_CHANGED]}**", *own_paragraphs(run.tags)]
        changes |= state_tags(run_id, run.status, run.tags | changes, result)
    _update(store, run_id, run.tags, changes)


def _earlier_versions(store: Store, run_id: str, tags: Mapping[str, str]) -> list[str]:
    """Marks the registered versions that hold an earlier model of the run, and returns a warning on them."""
    links = []
    with suppress_codes("PERMISSION_DENIED"):
        for version in pages(store.client.search_model_versions, f"run_id = '{run_id}'"):
            if version.tags.get(MODEL_ID, version.source.removeprefix("models:/")) != tags.get(MODEL_ID):
                route = f"#/models/{quote(version.name, safe='')}/versions/{version.version}"
                links.append(f"[{as_markdown(version.name)}, version {version.version}]({route})")
                with suppress_codes("PERMISSION_DENIED"):
                    store.client.set_model_version_tag(version.name, version.version, "run_went_on", "true")
    warning = "**This run was resumed after it was registered.** These results are of its new model, not of"
    return [f"{warning} {' or '.join(links)}."] if links else []


def _update(store: Store, run_id: str, tags: Mapping[str, str], wanted: Mapping[str, str]) -> None:
    """Sets the tags that differ, and deletes those that are to be empty."""
    if changes := {key: value for key, value in wanted.items() if value and value != tags.get(key)}:
        store.client.set_tags(run_id, changes)
    for key in [key for key, value in wanted.items() if not value and key in tags]:
        with suppress_codes("RESOURCE_DOES_NOT_EXIST"):
            store.client.delete_tag(run_id, key)
