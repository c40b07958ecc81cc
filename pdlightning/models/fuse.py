"""An ensemble of finished runs, as a run of its own."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations, permutations

import pandas as pd
import yaml

from pdlightning.caveats import AS_PUBLISHED, CONFOUNDS
from pdlightning.config.loading import common_items
from pdlightning.data.matching import subjects_by_hash
from pdlightning.evaluation import ensembles
from pdlightning.evaluation.predictions import by_subject, probabilities_of
from pdlightning.inference.errors import UserError
from pdlightning.inference.fusion import RULES, FusionPredictor
from pdlightning.inference.predictor import Predictor
from pdlightning.methods.base import Details
from pdlightning.methods.cross_validation import Outcome
from pdlightning.models.members import member_of
from pdlightning.models.registry import model_of_run
from pdlightning.storage import digest
from pdlightning.tracking.logger import RunLogger, flush_outbox, reopen_run, start_run
from pdlightning.tracking.names import marked_name
from pdlightning.tracking.store import open_store
from pdlightning.tracking.stored_run import StoredRun, open_runs
from pdlightning.training.finalize import MODEL_ANSWERS, RunResult, finalize_run
from pdlightning.training.known_subjects import cohorts_of, match_subjects

POOL = "pool"
_CHECKED_FILES = 4
_SAME_SPLIT = "Train them on the same data, with the same split.* settings"
_TAGS_OF_ANY = ("phantom", "as_published", "subjects_unverified")
_TAGS_OF_ALL = ("classes", "task", "method", "layout", "data", "control", "dataset_digest", "split_digest")


def fuse(
    runs: Sequence[str],
    rule: str = "soft",
    *,
    top_k: int | None = None,
    parent: str | None = None,
    name: str | None = None,
    tags: Mapping[str, str] | None = None,
    resume_key: str | None = None,
) -> RunResult:
    """Joins finished runs into an ensemble, as a run of its own.

    Args:
        runs: Their ids, or unique prefixes of them.
        rule: fuzzy, soft or hard; for spirals with waves, soft, hard or pool.
        top_k: For fuzzy, the classes kept of each model. By default all.
        parent: The id of a run to file it under.
        name: The new run's name.
        tags: Further tags for it.
        resume_key: With it, a broken fusion is redone in its run, and a finished one returned.
    """
    _check_rule(rule, top_k)
    store = open_store(create=False)
    fusion = _Fusion(open_runs(store, runs, "fuse"), rule, top_k)
    earlier = store.with_key(resume_key) if resume_key else None
    if earlier and earlier.is_up_to_date:
        if not fusion.recipe().items() <= earlier.params.items():
            raise UserError(
                f"Run {earlier.id} has that resume key, and is another fusion. Choose another key."
            )
        return RunResult.stored(store, earlier)
    fusion.check()
    outcome = fusion.outcome()  # before the run is made, so that a refusal leaves nothing behind
    if earlier:
        logger = reopen_run(store, flush_outbox(store, earlier.id), force=True)
    else:
        records = [run.record for run in fusion.runs]
        tags = {**(tags or {}), **fusion.tags()}
        name = name or marked_name(f"{rule} fusion of {' + '.join(one.id[:8] for one in records)}", tags)
        logger = start_run(
            store, records[0].experiment, name, tags=tags, parent=parent, resume_key=resume_key
        )
    with logger:
        fusion.describe(logger)
        return finalize_run(logger, outcome, fusion.classes)


@dataclass(frozen=True)
class _Fusion:
    runs: list[StoredRun]
    rule: str
    top_k: int | None

    @property
    def classes(self) -> list[str]:
        """The classes, which all members share."""
        return self.runs[0].record.classes

    @cached_property
    def splits(self) -> list[pd.DataFrame]:
        """Each member's split.csv."""
        for run in self.runs:
            if run.split is None:
                raise UserError(
                    f"Run {run.title} has no split.csv to check for leaks. Fuse runs that were trained."
                )
        return [run.split for run in self.runs]

    @cached_property
    def kinds(self) -> list[str] | None:
        """Each member's kind of drawing, where each has its own. Else they must share their samples."""
        each = [set(split.get("kind", [""])) for split in self.splits]
        kinds = [min(own) for own in each]
        distinct = all(len(own) == 1 for own in each) and len(set(kinds) - {""}) == len(kinds)
        return kinds if distinct else None

    def check(self) -> None:
        """Raises a UserError unless the rule can join these runs without a leak."""
        # Runs that all keep their test sets unseen can be fused on their validation sets.
        if any(run.test is not None or run.val is None for run in self.runs):
            for run in self.runs:
                run.scored()
        self._check_classes()
        self._check_labels()
        # As published, the members leak already, and the fusion is marked as they are.
        if not all(AS_PUBLISHED in run.caveats for run in self.runs):
            self._check_leaks()
            if self.kinds:
                for first, second in combinations(range(len(self.runs)), 2):
                    self._check_pseudonyms(first, second)
        if self.kinds is None:
            self._check_same_samples()
        else:
            self._check_same_folds()

    def outcome(self) -> Outcome:
        how = "pooled answers" if self.rule == POOL else RULES[self.rule] + " per person" * bool(self.kinds)
        titles = ", ".join(run.title for run in self.runs)
        test, val = self._joined(lambda run: run.test), self._joined(lambda run: run.val)
        return Outcome(self._predictor(), test, val, Details(f"The {how} of the runs {titles}."))

    def recipe(self) -> dict[str, str]:
        recipe = {"fusion.rule": self.rule, "fusion.members": " ".join(run.record.id for run in self.runs)}
        return recipe | ({"fusion.top_k": str(self.top_k)} if self.top_k else {})

    def tags(self) -> dict[str, str]:
        each = [run.record.tags for run in self.runs]
        tags = {key: value for key, value in common_items(each).items() if key in _TAGS_OF_ALL}
        tags |= {key: str(any(own.get(key) == "true" for own in each)).lower() for key in _TAGS_OF_ANY}
        tags |= {key: "true" for own in each for key in CONFOUNDS if own.get(key) == "true"}
        for key in ("dataset_digest", "split_digest"):
            tags.setdefault(key, digest(sorted(own.get(key, "") for own in each)))
        if kinds := self.kinds:
            tags["data"] = ". ".join(
                f"{kind}: {own.get('data', '')}" for kind, own in zip(kinds, each, strict=True)
            )
        return {"method": "fusion"} | tags | {"kind": "fusion"}

    def describe(self, logger: RunLogger) -> None:
        # With the params that the members agree on, a filter on a task or a protocol finds the fusion too.
        shared = common_items([run.record.params for run in self.runs])
        logger.log_params(
            {key: shared[key] for key in shared if not key.startswith("fusion.")} | self.recipe()
        )
        logger.log_table("split.csv", pd.concat(self.splits).drop_duplicates())
        # `register` reads these files again, and expects what follows from the members' own answers.
        data = common_items([run.store.config(run.record.id).get("data", {}) for run in self.runs])
        answers = self._joined(_answers_of_model)
        if answers is not None and "root" in data:
            logger.log_table(MODEL_ANSWERS, answers.drop(columns=["subject", "label"]).head(_CHECKED_FILES))
            logger.log_text("config.yaml", yaml.safe_dump({"format": 1, "data": data}, allow_unicode=True))

    def _check_classes(self) -> None:
        for other in self.runs[1:]:
            if other.record.classes != self.classes:
                raise UserError(
                    f"Run {self.runs[0].title} has the classes {self.classes}, and {other.title} has "
                    f"{other.record.classes}. Fuse runs of one task."
                )

    def _check_labels(self) -> None:
        # A diagnosis may change between a subject's visits, but not between their drawings.
        key = "sample" if self.kinds is None else "subject"
        if differing := (pd.concat(self.splits).groupby(key)["label"].nunique() > 1).sum():
            raise UserError(
                f"These runs disagree on the labels of {differing} {key}s. "
                "Fuse runs on the same labels; controls need the same seed."
            )

    def _check_leaks(self) -> None:
        tested, seen = ([_subjects(split, test) for split in self.splits] for test in (True, False))
        for scored, trained in permutations(range(len(self.runs)), 2):
            if leaked := {subject for *_, subject in tested[scored] & seen[trained]}:
                raise UserError(
                    f"Run {self.runs[trained].title} was trained or tuned on {len(leaked)} test subjects "
                    f"of {self.runs[scored].title}, so their fusion would leak. {_SAME_SPLIT}."
                )

    def _check_pseudonyms(self, first: int, second: int) -> None:
        """Refuses two runs that may know one person by two pseudonyms, which would hide a leak."""
        one, other, own, theirs = self.runs[first], self.runs[second], self.splits[first], self.splits[second]
        names, their_names = set(own["subject"]), set(theirs["subject"])
        if names <= their_names or their_names <= names:
            return
        runs = f"Runs {one.title} and {other.title}"
        remedy = (
            "Train both on one folder that holds both kinds, with data.kind and the same split.* settings"
        )
        renamed, checked = set(), set()
        for cohort in cohorts_of(one.store, one.record):
            located = subjects_by_hash(own, cohort)
            matches = match_subjects(other.store, other.record, theirs, cohort)
            pairs = located.merge(matches.pairs, on="subject")
            renamed |= set(pairs["subject"][pairs["earlier_x"] != pairs["earlier_y"]])
            is_one_dataset = set(matches.pairs["earlier"]) == their_names
            if matches.checked and (is_one_dataset or (matches.have_ids and cohort.subjects_verified)):
                checked |= set(located["earlier"])
        if renamed:
            raise UserError(
                f"{runs} read {len(renamed)} people from different data, and split them independently. Each "
                f"may have seen the other's test subjects, so their fusion would leak. {remedy}."
            )
        if checked != names:
            raise UserError(
                f"{runs} have different subjects, and their data is not at hand or has no IDs, so a leak "
                f"between them can't be ruled out. {remedy}, or fuse them where their data is."
            )

    def _check_same_samples(self) -> None:
        rows = [set(ensembles.row_keys(split[split["part"] == "test"])) for split in self.splits]
        for other, own in zip(self.runs, rows, strict=True):
            if own != rows[0]:
                raise UserError(
                    f"Runs {self.runs[0].title} and {other.title} have different test samples. "
                    f"{_SAME_SPLIT}, or give one run for spirals and one for waves."
                )
        if self.rule == POOL:
            raise UserError("pool would count each of these runs' samples twice. Use soft, hard or fuzzy.")

    def _check_same_folds(self) -> None:
        if len({frozenset(zip(split["repeat"], split["fold"], strict=True)) for split in self.splits}) > 1:
            raise UserError(f"These runs have different folds or repeats. {_SAME_SPLIT}.")
        if self.rule == "fuzzy":
            raise UserError("These runs are on different kinds of drawing. Join them by soft, hard or pool.")

    def _joined(self, table_of: Callable[[StoredRun], pd.DataFrame | None]) -> pd.DataFrame | None:
        found = [(run, table_of(run)) for run in self.runs]
        tables = [_without_threshold(run, table) for run, table in found if table is not None and len(table)]
        if len(tables) < len(found):
            return None
        if self.kinds is None:
            joined = ensembles.vote_per_sample(tables, self.classes, self.rule, self.top_k)
        elif self.rule == POOL:
            joined = ensembles.pool_predictions(tables, self.classes)
        else:
            joined = by_subject(pd.concat(tables, ignore_index=True), self.classes, self.rule)
        return joined if len(joined) else None

    def _predictor(self) -> Predictor | None:
        if not all(run.has_model for run in self.runs):
            return None
        predictors = [member_of(model_of_run(run.store, run.record)) for run in self.runs]
        if self.kinds is None:
            return FusionPredictor(predictors, self.rule, self.top_k)
        from pdlightning.inference.ink.person import PersonPredictor

        return PersonPredictor(dict(zip(self.kinds, predictors, strict=True)), self.rule)


def _check_rule(rule: str, top_k: int | None) -> None:
    if rule not in (*RULES, POOL):
        raise UserError(f"--rule is {rule!r}. Choose from: {', '.join([*RULES, POOL])}.")
    if top_k is not None and (rule != "fuzzy" or top_k < 1):
        raise UserError(f"--top-k is {top_k}. It must be at least 1, and goes only with --rule fuzzy.")


def _subjects(split: pd.DataFrame, test: bool) -> set[tuple[int, int, str]]:
    """Returns each fold's test subjects, or all its other subjects."""
    rows = split[(split["part"] == "test") == test]
    return set(zip(rows["repeat"], rows["fold"], rows["subject"], strict=True))


def _answers_of_model(run: StoredRun) -> pd.DataFrame | None:
    """Returns the model's answer for each file. A model of several folds stores only a few."""
    stored = run.store.table(run.record.id, MODEL_ANSWERS)
    table = run.test if stored is None else stored
    return None if table is None else table.assign(subject=table["sample"], label="", repeat=0, fold=0)


def _without_threshold(run: StoredRun, table: pd.DataFrame) -> pd.DataFrame:
    """Returns the answers as the run's Predictor gives them to a fusion."""
    probabilities = probabilities_of(table, run.record.classes)
    if probabilities is None or "threshold" not in run.record.metrics:
        return table
    return table.assign(prediction=[run.record.classes[index] for index in probabilities.argmax(axis=1)])
