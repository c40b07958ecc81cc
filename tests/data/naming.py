"""Seeded naming schemes for made-up people, and what the subject search makes of them."""

import random
from collections import defaultdict
from datetime import date, timedelta
from pathlib import Path

from pdlightning.data.class_folders import label_by_folders
from pdlightning.data.entries import Entry
from pdlightning.data.index import Facts
from pdlightning.data.layouts import apply_layout, read_path
from pdlightning.data.subjects import find_subjects

_FIRST = "Ann Bob Carl Dora Émile Fay Gus Hana Ivo Jo Kai Lena Mo Nina Olaf Pia Raj Sue Tom Uma"
_LAST = "Abe Berg Cruz Diaz Eze Fox Gray Holm Ito Jung Kerr Lund Moss Nagy Ortiz Pohl Quinn Roy Sato"
FIRST, LAST = _FIRST.split(), _LAST.split()
CLASSES = [("PD", "Control"), ("YES", "NO"), ("parkinson", "healthy"), ("groupA", "groupB")]
NUMBERED = ["patient{}", "Patient {}", "subj-{:03}", "case_{}", "P{:03}", "KX{:02}", "{}", "{:04}", "id{}"]
TAKES = ["slice{}", "visit{}", "{}", "{:02}", "img{:03}", "t{}", "ses-{}", "({})", "scan_{}", "z{}"]
WORDS = ["rest", "left", "foo", "baseline", "tapping", "copy"]


def people_of(draw, sizes):
    """For each class, the IDs of its people."""
    count, kind = sum(sizes), draw.choice(["counted", "counted", "restarted", "scattered", "name", "hash"])
    if kind == "name":
        form = draw.choice(["{} {}", "{}_{}", "{}{}", "{1}, {0}"])
        ids = draw.sample([form.format(first, last) for first in FIRST for last in LAST], count)
        ids = draw.sample(FIRST, count) if count <= len(FIRST) and draw.random() < 0.5 else ids
    elif kind == "hash":
        ids = [f"{draw.getrandbits(32):08x}" for _ in range(count)]
    else:
        numbers = {
            "counted": draw.sample(range(1, count + 1), count),
            "restarted": [number + 1 for size in sizes for number in range(size)],
            "scattered": draw.sample(range(100, 99999), count),
        }[kind]
        ids = list(map(draw.choice(NUMBERED).format, numbers))
    return ids[: sizes[0]], ids[sizes[0] :]


def scheme(seed):
    """Returns the person behind each path."""
    draw = random.Random(seed)
    sizes, takes = [draw.randint(6, 14), draw.randint(6, 14)], draw.randint(2, 6)
    take_form, separator = draw.choice(TAKES), draw.choice(["_", "_", "-", " ", "."])
    varying = draw.sample(["take", "take", "date", "running", "word"], draw.randint(1, 2))
    folders = draw.sample(["site", "visit", "date", "series", "side", "wrapper"], draw.randint(0, 3))
    name = list(dict.fromkeys(varying)) + ["constant"] * (draw.random() < 0.3)
    for place in draw.choice([[folders], [folders], [name], [name], [folders, name]]):
        place.append("person")
    folders.append("class")
    draw.shuffle(folders)
    draw.shuffle(name)

    paths = {}
    for label, ids in zip(
        draw.choice(CLASSES[: 3 + (folders[0] == "class")]), people_of(draw, sizes), strict=True
    ):
        for person in ids:
            site, day = draw.randint(1, 3), date(2015, 1, 1) + timedelta(draw.randrange(2000))
            for take in range(draw.choice([takes, takes, takes - 1])):
                parts = {
                    "class": label,
                    "person": person,
                    "site": f"site{site}",
                    "visit": f"visit{take % 2 + 1}",
                    "date": (day + timedelta(200 * take)).strftime(["%Y%m%d", "%Y-%m-%d"][seed % 2]),
                    "series": f"series{len(paths) + 300}",
                    "side": "train" if take else "test",
                    "wrapper": "export final",
                    "take": take_form.format(take + 1),
                    "running": str(len(paths) + 1000),
                    "word": WORDS[take],
                    "constant": "dat",
                }
                file = separator.join(parts[part] for part in name) + ".png"
                paths["/".join([*(parts[part] for part in folders), file])] = (label, person)
    return paths


def subjects_of(paths):
    """Returns the subject of each path, and the share that is verified, without writing any file."""
    entries = [Entry(Path(path), tuple(path.split("/")), Facts(path, (9, 9))) for path in paths]
    for entry in entries:
        read_path(entry, Path("data"), None)
    label_by_folders(entries)
    found = find_subjects(entries, apply_layout(entries, None, has_sheet=False), has_pattern=False)
    return {path: found.of(path) for path in paths}, len(found.verified) / len(paths)


def parted(people, subjects):
    """The people whose files have several subjects."""
    found = defaultdict(set)
    for path, person in people.items():
        found[person].add(subjects[path])
    return [person for person, own in found.items() if len(own) > 1]
