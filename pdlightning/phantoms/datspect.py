"""DaT-SPECT phantoms, laid out as the Small set, the Large set and a PPMI download."""

from itertools import chain
from pathlib import Path

import numpy as np

from pdlightning.inference.io import Scan
from pdlightning.inference.preprocess import render
from pdlightning.parallel import map_in_threads
from pdlightning.phantoms.striatum import anatomy_of, projections_of, scan_of
from pdlightning.phantoms.writing import Person, Series, make_people, save_image, write_collection_sheet

_SHARES = {"PD": 0.5, "Control": 0.3, "SWEDD": 0.2}
_DEFAULT_SUBJECTS = 120


def write_small(out: Path, subjects: int | None, seed: int, effect: float) -> None:
    """Writes the Small set: one PNG a person, under train/ and test/. No name gives the subject away."""
    everybody = make_people(subjects or _DEFAULT_SUBJECTS, _SHARES, seed)
    classes = {person: "PD" if person.group == "PD" else "Non-PD" for person in everybody}
    tested = {
        person for name in ("PD", "Non-PD") for person in [p for p in everybody if classes[p] == name][2::5]
    }

    def write(person: Person) -> None:
        folder = out / ("test" if person in tested else "train") / classes[person]
        save_image(_image(person, effect, 0, large=False), folder / f"scan_{person.number + 1:04}.png")

    list(map_in_threads(write, everybody, "Writing phantoms"))


def write_large(out: Path, subjects: int | None, seed: int, effect: float) -> None:
    """Writes the Large set: JPEGs named by subject in a folder per class. Some people have two visits."""

    def write(person: Person) -> None:
        for visit in range(2 if person.number % 10 == 4 else 1):
            name = f"{person.id}-{visit}.jpg" if visit else f"{person.id}.jpg"
            image = _image(person, effect, visit, large=True)
            save_image(image, out / "Dataset" / person.group / name, "RGB")

    list(map_in_threads(write, make_people(subjects or _DEFAULT_SUBJECTS, _SHARES, seed), "Writing phantoms"))


def write_ppmi(out: Path, subjects: int | None, seed: int, effect: float) -> None:
    """Writes a PPMI download with its sheet. As in a real one, some files are Enhanced PET or projections."""
    from pdlightning.phantoms.dicom import as_enhanced_pet, as_nm, as_projections

    def write(person: Person) -> list[Series]:
        written, anatomy = [], anatomy_of(person, effect)
        first_id = 700001 + 4 * person.number
        for visit in range((1, 2, 1, 1, 3, 1, 2)[person.number % 7]):
            voxels = scan_of(anatomy, visit, person.random(1, visit))
            series = Series(person, visit, first_id + visit, "SPECT", "Reconstructed DaTSCAN")
            encode = as_enhanced_pet if person.number % 14 == 1 else as_nm
            encode(series, voxels).save_as(series.path(out), enforce_file_format=True)
            written.append(series)
            if visit == 0 and person.number % 40 == 3:
                raw = Series(person, visit, first_id + 3, "SPECT", "DaTSCAN")
                dataset = as_projections(raw, projections_of(voxels))
                dataset.save_as(raw.path(out, stage="br_raw"), enforce_file_format=True)
                written.append(raw)
        return written

    everybody = make_people(subjects or _DEFAULT_SUBJECTS, _SHARES, seed)
    write_collection_sheet(out, chain.from_iterable(map_in_threads(write, everybody, "Writing phantoms")))


def _image(person: Person, effect: float, visit: int, large: bool) -> np.ndarray:
    """Renders slices 42 to 44 as in the Large set, or slice 41 as in the Small set."""
    planes = range(41, 44) if large else range(40, 41)
    slab = scan_of(anatomy_of(person, effect), visit, person.random(1, visit), planes)
    return render(Scan(slab, (2, 2, 2)), tuple(range(1, len(slab) + 1)), large)[0]
