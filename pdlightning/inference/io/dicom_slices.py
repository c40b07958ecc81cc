"""Parses a series' small files. Their headers are nearly alike, so what repeats is parsed only once."""

import io
import struct
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, Self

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
    """What pydicom parsed an element to, and its value once that has been asked for."""

    parsed: Any
    value: Any = _UNREAD


@dataclass(slots=True)
class _Span:
    """The bytes of one element, or of neighbours that have repeated together, with their public elements."""

    encoded: bytes
    elements: dict[bytes, _Element]  # by the tag's four bytes
    parsed: dict[Any, Any]  # the same, as a Dataset holds them
    parts: Sequence["_Span"] = ()  # the single elements, if it has several

    @classmethod
    def of(cls, encoded: bytes, parsed: Any) -> Self:
        """Returns the span of one element."""
        is_private = encoded[0] & 1  # most of a header is, and no reader of slices needs it
        if is_private:
            return cls(encoded, {}, {})
        return cls(encoded, {encoded[:4]: _Element(parsed)}, {parsed.tag: parsed})

    @classmethod
    def joined(cls, spans: Sequence[Self]) -> Self:
        """Returns neighbouring spans as one."""
        if len(spans) == 1:
            return spans[0]
        whole = cls(b"".join(span.encoded for span in spans), {}, {})
        whole.parts = [part for span in spans for part in span.parts or [span]]
        for span in spans:
            whole.elements |= span.elements
            whole.parsed |= span.parsed
        return whole


class _Slice(Dataset):
    """A dataset that shares its elements, and their values, with the files that have the same."""

    def __init__(self, spans: Sequence[_Span]) -> None:
        shared: dict[bytes, _Element] = {}
        parsed: dict[Any, Any] = {}
        for span in spans:
            shared |= span.elements
            parsed |= span.parsed
        super().__init__(parsed)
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
    """The spans of the file that this thread parsed last."""

    def __init__(self) -> None:
        self.meta: list[_Span] = []
        self.header: list[_Span] = []
        self.syntax = ""
        self.character_set: _Element | None = None


_last = _LastFile()


def parse_slice(data: bytes, header_only: bool) -> Dataset | None:
    """Returns the public elements of a whole, uncompressed and regular file, and None for any other."""
    if data[_META_START - 4 : _META_START + 2] != b"DICM" + _META_GROUP:
        return None
    try:
        _last.meta, start = _parse(data, _META_START, False, _last.meta, _META_GROUP.__ne__)
        tag = _tag_bytes("TransferSyntaxUID")
        element = next(span.elements[tag] for span in _last.meta if tag in span.elements)
        syntax = element.parsed.value.rstrip(b"\0 ").decode()
        is_implicit = not (data[start + 4 : start + 6].isalpha() and data[start + 4 : start + 6].isupper())
        if _IS_IMPLICIT.get(syntax) != is_implicit:
            return None
        known = _last.header if syntax == _last.syntax else []
        header, end = _parse(data, start, is_implicit, known, _PIXEL_GROUP.__eq__)
        pixels = [] if header_only else _parse(data, end, is_implicit, [], lambda group: False)[0]
    except Exception:  # pydicom's own reader then says what is wrong, or makes the best of it
        return None
    dataset = _Slice(header + pixels)
    character_set = dataset.shared.get(_tag_bytes("SpecificCharacterSet"))
    if known and character_set is not _last.character_set:
        _last.header = []  # the same bytes may now be other text
        return parse_slice(data, header_only)
    _last.syntax, _last.header, _last.character_set = syntax, header, character_set
    image_type = dataset.shared.get(_tag_bytes("ImageType"))
    if not header_only and image_type and b"MOSAIC" in (image_type.parsed.value or b"").upper():
        return None  # its geometry is in private elements
    dataset.file_meta = _file_meta(syntax)
    dataset.set_original_encoding(is_implicit, True)
    return dataset


def _parse(
    data: bytes, start: int, is_implicit: bool, last: Sequence[_Span], until: Callable[[bytes], bool]
) -> tuple[list[_Span], int]:
    """Returns the spans up to the first element whose group `until` accepts, and where they end."""
    stream, known = io.BytesIO(data), {span.encoded[:4]: span for span in last}
    parser = data_element_generator(stream, is_implicit, True)
    spans: list[_Span] = []
    repeated: list[_Span] = []
    while start < len(data):
        tag = data[start : start + 4]
        span = known.get(tag)
        if span and data.startswith(span.encoded, start):
            repeated.append(span)
        elif span and span.parts:
            known |= {part.encoded[:4]: part for part in span.parts}
            continue
        elif until(tag[:2]):
            break
        else:
            stream.seek(start)
            parsed = _unparsed_sequence(stream, data, is_implicit) or next(parser)
            if isinstance(parsed, RawDataElement) and len(parsed.value or b"") < parsed.length:
                raise EOFError  # its bytes would pass for the start of a whole element
            span = _Span.of(data[start : stream.tell()], parsed)
            spans += [_Span.joined(repeated), span] if repeated else [span]
            repeated = []
        start += len(span.encoded)
    return [*spans, _Span.joined(repeated)] if repeated else spans, start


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
