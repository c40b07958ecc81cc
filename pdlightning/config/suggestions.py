"""What to suggest for a config key that doesn't exist."""

import difflib
import re
from collections.abc import Sequence

# What other tools call our keys. Their spelling is no guide: `early_stopping` looks most like `rotation`.
_OTHER_NAMES = {
    "protocol.patience": "earlystopping earlystop earlystoppingpatience earlystoppingrounds stopearly",
    "protocol.lr": "learningrate baselr initiallr",
    "protocol.epochs": "maxepochs numepochs nepochs",
    "protocol.batch_size": "batch bs",
    "protocol.weight_decay": "wd l2",
    "protocol.schedule": "scheduler lrscheduler lrschedule",
    "protocol.select_by": "monitor",
    "protocol.class_weights": "balanced weightedloss posweight",
    "protocol.flip": "hflip horizontalflip",
    "protocol.rotation": "rotate rotationrange",
    "model.backbone": "arch architecture network modelname",
    "model.size": "imagesize imgsize inputsize resolution",
    "model.frozen": "freeze freezebackbone",
    "model.weights": "checkpoint ckpt ckptpath",
    "data.root": "path dir folder datadir datapath dataset",
    "split.folds": "cv kfold kfolds nfolds numfolds nsplits crossvalidation",
    "split.test": "testsize testfraction",
    "split.val": "valsize valfraction validation validationsplit",
    "trainer.devices": "gpus numgpus",
    "trainer.accelerator": "device gpu cuda",
    "trainer.precision": "amp mixedprecision fp16",
    "tracking.experiment": "experimentname project",
    "tracking.name": "runname",
    "seed": "randomstate randomseed",
}
_KEY_OF = {name: key for key, names in _OTHER_NAMES.items() for name in names.split()}
_NAMES_OF_CODE = {"module", "lightningmodule", "callbacks", "classpath", "target"}
_SAME_AS = {"model.name": ["model.backbone"]}
LIKENESS = 0.75  # from here on, difflib's ratio counts as a misspelling


def suggestion(key: str, known: Sequence[str]) -> str:
    """Returns a sentence that names the keys that were probably meant, or else those of the key's section."""
    key = key.lower()
    parts = [_bare(part) for part in key.split(".")]
    section = key.rpartition(".")[0]
    siblings = [each for each in known if each.rpartition(".")[0] == section]
    meant = (
        _SAME_AS.get(key)
        or [each for each in known if _last(each) == parts[-1]]
        or [_KEY_OF[part] for part in parts if part in _KEY_OF][:1]
        or _alike(parts[-1], siblings)
        or _alike(parts[-1], known)
    )
    if meant:
        return f"Did you mean {' or '.join(meant)}?"
    if _NAMES_OF_CODE.intersection(parts):
        return (
            "A config names no code. Pass it from Python: pdlightning.train(FILE, module=…, callbacks=[…])."
        )
    names = [each.rpartition(".")[2] for each in siblings] or [each for each in known if "." not in each]
    return f"The keys {f'of {section}' if section and siblings else 'at the top'} are: {', '.join(names)}."


def _alike(name: str, keys: Sequence[str]) -> list[str]:
    close = difflib.get_close_matches(name, [_last(key) for key in keys], n=1, cutoff=LIKENESS)
    return [key for key in keys if _last(key) in close]


def _last(key: str) -> str:
    return _bare(key.rpartition(".")[2])


def _bare(name: str) -> str:
    return re.sub(r"[-_ ]", "", name)
