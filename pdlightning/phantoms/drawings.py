"""Spirals and waves in pencil on scanned paper, laid out as Kaggle's, and spirals on a tablet, as UCI's."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from pdlightning.parallel import map_in_threads
from pdlightning.phantoms import MAX_SUBJECTS, WATERMARK
from pdlightning.phantoms.writing import IDS_PER_SEED, Person, make_people, save_image

_DEFAULT_SUBJECTS = 28
_REPEATS = 3
_POOLED_NUMBER = 55  # left unused: in the real set it stands for several people
_SIZES = {"spiral": (256, 256), "wave": (512, 256)}
_POINTS = 1200
_OVERSAMPLING = 2


@dataclass(frozen=True)
class Handwriting:
    """A person's style, which is the same in all their drawings."""

    tremor: float  # pixels
    tremor_period: float  # pixels along the stroke
    size: float
    turns: float
    slant: float
    wander: float
    pen: int
    darkness: float


def write_drawings(out: Path, subjects: int | None, seed: int, effect: float) -> None:
    """Writes spirals and waves. As in the real set, a person's first is in testing/, others in training/."""
    everybody = make_people(subjects or _DEFAULT_SUBJECTS, {"healthy": 1, "parkinson": 1}, seed)
    codes = {}
    for group in ("healthy", "parkinson"):
        for number, person in enumerate((person for person in everybody if person.group == group), 1):
            code = number + (number >= _POOLED_NUMBER) + IDS_PER_SEED * seed
            codes[person] = f"V{code:02}{group[0].upper()}"

    def write(person: Person) -> None:
        hand = _handwriting_of(person, effect)
        for kind, letter in (("spiral", "E"), ("wave", "O")):
            for repeat in range(1, _REPEATS + 1):
                folder = out / kind / ("testing" if repeat == 1 else "training") / person.group
                drawing = _drawing(kind, hand, person.random(ord(letter), repeat))
                save_image(drawing, folder / f"{codes[person]}{letter}{repeat:02}.png", "RGB")

    list(map_in_threads(write, everybody, "Writing phantoms"))


def write_tablet(out: Path, subjects: int | None, seed: int, effect: float) -> None:
    """Writes a trace a person. As in the real set, some patients' have another time step or aspect ratio."""
    everybody = make_people(subjects or _DEFAULT_SUBJECTS, {"control": 1, "parkinson": 2}, seed)

    def write(listed: Person) -> None:
        person = replace(listed, number=listed.number + MAX_SUBJECTS)  # not one who drew on paper
        hand, lines = _handwriting_of(person, effect), [f"# {WATERMARK}"]
        is_patient = person.group == "parkinson"
        step = 9 if is_patient and person.number % 2 else 7
        stretch = 1.9 if is_patient and person.number % 5 == 0 else 1
        for test in (0, 1):
            rng = person.random(ord("T"), test)
            points = 1.7 * _add_tremor(_intended_path("spiral", hand, rng), hand, rng) + 220
            for number, (x, y) in enumerate(points, test * _POINTS):
                lines.append(f"{x * stretch:.0f};{y:.0f};0;700;900;{step * number};{test}")
        code = listed.number + 1 + IDS_PER_SEED * seed
        (out / person.group).mkdir(exist_ok=True)
        file = out / person.group / (f"P_{code:08}.txt" if is_patient else f"C_{code:04}.txt")
        file.write_text("\n".join(lines) + "\n", encoding="utf-8", newline="\n")

    list(map_in_threads(write, everybody, "Writing phantoms"))


def _handwriting_of(person: Person, effect: float) -> Handwriting:
    rng = person.random(0)
    disease = min(rng.lognormal(0, 0.7), 3) * effect * (person.group == "parkinson")
    return Handwriting(
        tremor=0.5 * rng.lognormal(0, 0.5) + 1.1 * disease,
        tremor_period=rng.uniform(14, 26),
        size=rng.uniform(0.8, 0.95) / (1 + 0.06 * disease),  # writing shrinks
        turns=rng.uniform(3, 4.2),
        slant=rng.normal(0, 0.07),
        wander=rng.uniform(1, 2.5),
        pen=int(rng.integers(3, 6)),
        darkness=rng.uniform(110, 190),
    )


def _drawing(kind: str, hand: Handwriting, rng: np.random.Generator) -> np.ndarray:
    width, height = _SIZES[kind]
    points = _add_tremor(_intended_path(kind, hand, rng), hand, rng) + np.array([width, height]) / 2
    ink = Image.new("L", (width * _OVERSAMPLING, height * _OVERSAMPLING))
    ImageDraw.Draw(ink).line((points * _OVERSAMPLING).ravel().tolist(), fill=255, width=hand.pen)
    cover = np.asarray(ink.reduce(_OVERSAMPLING), np.float32) / 255
    grain = rng.standard_normal((height, width), np.float32)
    paper = rng.uniform(232, 246) + np.linspace(0, rng.normal(0, 4), width, dtype=np.float32)
    return (paper + 1.5 * grain - cover * hand.darkness * (1 + 0.12 * grain)).clip(0, 255).astype(np.uint8)


def _intended_path(kind: str, hand: Handwriting, rng: np.random.Generator) -> np.ndarray:
    """Returns the path without tremor, as [points, (x, y)] around the middle of the page."""
    progress = np.linspace(0, 1, _POINTS)
    turns, size = hand.turns + rng.normal(0, 0.1), hand.size * rng.normal(1, 0.025)
    if kind == "spiral":
        angle = 2 * np.pi * turns * progress + rng.normal(0, 0.4)
        x, y = 122 * progress * np.cos(angle), 122 * progress * np.sin(angle)
    else:
        x, y = 490 * (progress - 0.5), 90 * np.cos(2 * np.pi * (turns + 1) * progress)
    drift = np.column_stack([_smooth_noise(30, rng) for _ in "xy"]) * hand.wander
    return size * np.column_stack([x + hand.slant * y, y]) + drift + rng.normal(0, 2, 2)


def _add_tremor(path: np.ndarray, hand: Handwriting, rng: np.random.Generator) -> np.ndarray:
    """Adds tremor, which swings the pen across its path, and comes and goes."""
    steps = np.gradient(path, axis=0)
    lengths = np.linalg.norm(steps, axis=1)
    phase = 2 * np.pi * np.cumsum(lengths) / hand.tremor_period + 1.5 * _smooth_noise(60, rng)
    swing = hand.tremor * rng.lognormal(0, 0.15) * (1 + 0.4 * _smooth_noise(20, rng)) * np.sin(phase)
    return path + steps[:, ::-1] * (1, -1) * (swing / lengths.clip(1e-6))[:, None]


def _smooth_noise(knots: int, rng: np.random.Generator) -> np.ndarray:
    spectrum = np.fft.rfft(rng.standard_normal(knots))
    return np.fft.irfft(spectrum, _POINTS) * _POINTS / knots
