"""Parses a series' small files. Their headers are nearly alike, so what repeats is parsed only once."""

import io
import struct
import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

from pydicom import Dataset, FileMetaDataset, uid
from pydicom.datadict import keyword_dict
from pydicom.dataelem import RawDataElement
from pydicom.filereader import data_element_generator
from pydicom.tag import Tag
from pydicom.valuerep import EXPLICIT_VR_LENGTH_32

_META_START, _META_GROUP, _PIXEL_GROUP = 132, b"\x02\x00", b"\xe0\x7f"
_IS_IMPLICIT = {uid.ExplicitVRLittleEndian: False, uid.ImplicitVRLittleEndian: True}
_HEADER = struct.Struct("<HH2sH")  # of an element with explicit VR: its tag, VR and short length
_LONG_VRS = {vr.encode() for vr in EXPLICIT_VR_LENGTH_32}
_DELIMITER_GROUP, _ITEM, _UNDEFINED = 0xFFFE, 0xE000, 0xFFFFFFFF
_UNREAD = object()


@dataclass(slots=True)
class _Element:
    """An element's bytes, what pydicom parsed them to, and its value once that has been asked for."""

    encoded: bytes
    parsed: Any
    value: Any = _UNREAD


_Elements = dict[bytes, _Element]  # by the tag's four bytes


class _Slice(Dataset):
    """A dataset that shares its elements, and their values, with the files that have the same."""

    def __init__(self, shared: _Elements) -> None:
        super().__init__({element.parsed.tag: element.parsed for element in shared.values()})
        self.shared = shared

    def __getattr__(self, name: str) -> Any:
        value = self.get(name) if name in keyword_dict else None
        return super().__getattr__(name) if value is None else value

    def get(self, key: Any, default: Any = None) -> Any:
        """Returns a keyword's value, or a tag's element."""
        if key not in keyword_dict:
            return super().get(key, default)
        if (element := self.shared.get(_tag_bytes(key))) is None:
            return default
        if element.value is _UNREAD:
            element.value = self[element.parsed.tag].value
        return element.value


class _LastFile(threading.local):
    """The elements of the file that this thread parsed last."""

    def __init__(self) -> None:
        self.meta: _Elements = {}
        self.elements: _Elements = {}
        self.syntax = ""


_last = _LastFile()


def parse_slice(data: bytes, header_only: bool) -> Dataset | None:
    """Returns the public elements of a whole, uncompressed and regular file, and None for any other."""
    if data[_META_START - 4 : _META_START + 2] != b"DICM" + _META_GROUP:
        return None
    try:
        _last.meta, start = _parse(data, _META_START, False, _last.meta, _META_GROUP.__ne__)
        syntax = _last.meta[_tag_bytes("TransferSyntaxUID")].parsed.value.rstrip(b"\0 ").decode()
        is_implicit = not (data[start + 4 : start + 6].isalpha() and data[start + 4 : start + 6].isupper())
        if _IS_IMPLICIT.get(syntax) != is_implicit:
            return None
        known = _last.elements if syntax == _last.syntax else {}
        elements, end = _parse(data, start, is_implicit, known, _PIXEL_GROUP.__eq__)
        pixels = {} if header_only else _parse(data, end, is_implicit, {}, lambda group: False)[0]
    except Exception:  # pydicom's own reader then says what is wrong, or makes the best of it
        return None
    _last.syntax, _last.elements = syntax, elements
    character_set = _tag_bytes("SpecificCharacterSet")
    if known and elements.get(character_set) is not known.get(character_set):
        _last.elements = {}  # the same bytes may now be other text
        return parse_slice(data, header_only)
    # Only a mosaic's private elements are ever read, and they are most of a header.
    image_type = elements.get(_tag_bytes("ImageType"))
    is_mosaic = image_type and b"MOSAIC" in image_type.encoded.upper()
    dataset = _Slice({tag: one for tag, one in elements.items() if is_mosaic or not tag[0] & 1} | pixels)
    dataset.file_meta = _file_meta(syntax)
    dataset.set_original_encoding(is_implicit, True)
    return dataset


def _parse(
    data: bytes, start: int, is_implicit: bool, known: _Elements, until: Callable[[bytes], bool]
) -> tuple[_Elements, int]:
    """Returns the elements up to the first whose group `until` accepts, and where they end."""
    stream, elements, size = io.BytesIO(data), {}, len(data)
    parser = data_element_generator(stream, is_implicit, True)
    while start < size:
        tag = data[start : start + 4]
        element = known.get(tag)
        if element is None or not data.startswith(element.encoded, start):
            if until(tag[:2]):
                break
            stream.seek(start)
            parsed = _unparsed_sequence(stream, data, is_implicit) or next(parser)
            if isinstance(parsed, RawDataElement) and len(parsed.value or b"") < parsed.length:
                raise EOFError  # its bytes would pass for the start of a whole element
            element = _Element(data[start : stream.tell()], parsed)
        elements[tag] = element
        start += len(element.encoded)
    return elements, start


def _unparsed_sequence(stream: io.BytesIO, data: bytes, is_implicit: bool) -> RawDataElement | None:
    """Steps over a sequence of no stated length, which pydicom would parse whether it is needed or not."""
    start = stream.tell()
    if is_implicit or data[start + 4 : start + 12] != b"SQ\0\0\xff\xff\xff\xff":
        return None
    end, depth = start + 12, 1
    while depth:
        group, number, vr, length = _HEADER.unpack_from(data, end)
        if group == _DELIMITER_GROUP or vr in _LONG_VRS:
            end += 4 * (group != _DELIMITER_GROUP)
            length = int.from_bytes(data[end + 4 : end + 8], "little")
        elif not vr.isupper():
            return None  # some writers switch to implicit VR within a sequence
        is_open = length == _UNDEFINED
        depth += is_open - (group == _DELIMITER_GROUP and number != _ITEM)
        end += 8 if is_open else 8 + length
    stream.seek(end)
    items = data[start + 12 : end - 8]
    return RawDataElement(Tag(_HEADER.unpack_from(data, start)[:2]), "SQ", len(items), items, 0, False, True)


@cache
def _tag_bytes(keyword: str) -> bytes:
    tag = Tag(keyword)
    return struct.pack("<HH", tag.group, tag.element)


@cache
def _file_meta(syntax: str) -> FileMetaDataset:
    meta = FileMetaDataset()
    meta.TransferSyntaxUID = uid.UID(syntax)
    return meta
