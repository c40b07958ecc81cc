"""What the phantom writers share: made-up people, and the files and folders of a PPMI download."""

import csv
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from pdlightning.phantoms import WATERMARK

if TYPE_CHECKING:
    from pydicom import Dataset

IDS_PER_SEED = 100_000  # so that two seeds' cohorts share nobody
_SHEET_HEADER = (
    "Image Data ID,Subject,Group,Sex,Age,Visit,Modality,Description,Type,Acq Date,Format,Downloaded"
)


@dataclass(frozen=True)
class Person:
    """A made-up subject, with their class and the dataset's seed."""

    number: int  # from 0
    group: str
    seed: int

    @property
    def id(self) -> str:
        """The subject's ID in paths, headers and sheets."""
        return str(900001 + self.number + IDS_PER_SEED * self.seed)

    def random(self, *purpose: int) -> np.random.Generator:
        """Returns a generator for this person and purpose alone, so the order of work doesn't matter."""
        return np.random.default_rng([self.seed, self.number, len(purpose), *purpose])


def make_people(count: int, shares: Mapping[str, float], seed: int) -> list[Person]:
    """Makes people with the groups in their shares, shuffled so that an ID says nothing about the group."""
    places = (np.arange(count) + 0.5) / count * sum(shares.values())
    groups = np.array(list(shares))[np.searchsorted(np.cumsum(list(shares.values())), places)]
    shuffled = np.random.default_rng(seed).permutation(groups)
    return [Person(number, str(group), seed) for number, group in enumerate(shuffled)]


def save_image(grey: np.ndarray, file: Path, mode: str = "L") -> None:
    """Writes a grey image as JPEG or PNG, with the phantoms' watermark."""
    file.parent.mkdir(parents=True, exist_ok=True)
    image = Image.fromarray(grey).convert(mode)
    if file.suffix == ".jpg":
        image.save(file, quality=90, comment=WATERMARK)
    else:
        text = PngInfo()
        text.add_text("Software", WATERMARK)
        image.save(file, pnginfo=text, compress_level=1)


@dataclass(frozen=True)
class Series:
    """One acquisition in a PPMI download."""

    person: Person
    visit: int  # from 0
    image_id: int
    modality: str  # as the archive names it: SPECT or fMRI
    description: str

    @property
    def time(self) -> datetime:
        """The made-up time of the acquisition. Visits are about a year apart."""
        return datetime(2012, 3, 4, 10, 11, 12) + timedelta(days=self.person.number % 700 + 370 * self.visit)

    def path(self, out: Path, instance: int = 1, stage: str = "Br") -> Path:
        """Returns where the archive would put this file, and makes its folder."""
        description = self.description.replace(" ", "_")
        acquired = f"{self.time:%Y-%m-%d_%H_%M_%S}.0"
        folder = out / "PPMI" / self.person.id / description / acquired / f"I{self.image_id}"
        folder.mkdir(parents=True, exist_ok=True)
        modality = "NM" if self.modality == "SPECT" else "MR"
        return folder / (
            f"PPMI_{self.person.id}_{modality}_{description}_{stage}_{self.time:%Y%m%d%H%M%S}000_{instance}"
            f"_S{self.image_id - 100000}_I{self.image_id}.dcm"
        )

    def dataset(self, sop_class: str, modality: str, instance: int = 1) -> "Dataset":
        """Returns a DICOM header with a made-up name, ID and dates, where a real one has them."""
        from pydicom import Dataset, FileMetaDataset, uid

        def identifier(*parts: object) -> str:
            return uid.generate_uid(entropy_srcs=[repr((self.person, self.visit, *parts))])

        dataset = Dataset()
        dataset.file_meta = FileMetaDataset()
        dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
        dataset.SOPClassUID = sop_class
        dataset.SOPInstanceUID = identifier(self.image_id, instance)
        dataset.SeriesInstanceUID = identifier(self.image_id)
        dataset.StudyInstanceUID = identifier()
        dataset.InstanceNumber = instance
        dataset.Modality = modality
        dataset.InstitutionName = WATERMARK
        dataset.SeriesDescription = self.description
        dataset.StudyDate = f"{self.time:%Y%m%d}"
        dataset.PatientName = f"Madeup^Person{self.person.id}"
        dataset.PatientID = self.person.id
        dataset.PatientBirthDate = f"{2012 - age_of(self.person)}0101"
        return dataset


def write_collection_sheet(out: Path, series: Iterable[Series]) -> None:
    """Writes the CSV that the archive gives with a collection."""
    with (out / "collection.csv").open("w", newline="", encoding="utf-8") as file:
        sheet = csv.writer(file, quoting=csv.QUOTE_ALL)
        sheet.writerow(_SHEET_HEADER.split(","))
        for one in series:
            person, visit = one.person, f"V{2 * one.visit + 2:02}" if one.visit else "SC"
            who = (person.id, person.group, sex_of(person), age_of(person) + one.visit)
            image_type = "Processed" if one.description.startswith("Reconstructed") else "Original"
            what = (one.modality, one.description, image_type, f"{one.time:%m/%d/%Y}", "DCM", "")
            sheet.writerow((f"I{one.image_id}", *who, visit, *what))


def sex_of(person: Person) -> str:
    """Returns the made-up sex, M or F."""
    return "MF"[person.number % 2]


def age_of(person: Person) -> int:
    """Returns the made-up age at the first visit."""
    return 45 + person.number * 7 % 33
