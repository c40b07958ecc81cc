"""The layouts with which a user names the one source of the subjects. Labels come as usual."""

from pdlightning.data.entries import Source
from pdlightning.data.layouts.base import Layout


class SubjectFolders(Layout):
    """A folder for each person."""

    name = "subject-folders"
    sources = frozenset({Source.FOLDER})


class SubjectNames(Layout):
    """The person is in each file's name."""

    name = "subject-names"
    sources = frozenset({Source.NAME})


class SubjectColumn(Layout):
    """The person is in a column of the sheet."""

    name = "subject-column"
    labels = "sheet"
    sources = frozenset({Source.SHEET})


class PatientId(Layout):
    """The person is the PatientID of the DICOM header."""

    name = "patient-id"
    sources = frozenset({Source.HEADER})


class Files(Layout):
    """Each file counts as a person, unverified."""

    name = "files"
    sources = frozenset()
