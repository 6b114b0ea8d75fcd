"""The classification lookup record, which names classes: 256 pairs of a code and fifteen bytes of text."""

import struct
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

from fewpoint.io.formats.las.envelope import Envelope
from fewpoint.io.formats.las.vlrs import Vlr

NAME_BYTES = 15

_LOOKUP = (b"LASF_Spec", 0)
_ENTRY = struct.Struct(f"<B{NAME_BYTES}s")
_CODES = range(256)


def read_names(envelope: Envelope) -> dict[int, str]:
    names = {code: text.split(b"\0")[0].decode(errors="replace").strip() for code, text in _entries(envelope).items()}
    return {code: name for code, name in names.items() if name}


def with_names(envelope: Envelope, names: Mapping[int, str]) -> Envelope:
    """With these names in its record. An entry that does not change keeps its bytes, and so does a whole record."""
    known = read_names(envelope)
    changes = {code: name for code, name in names.items() if code in _CODES and known.get(code) != name}
    if not changes:
        return envelope
    uses = Counter(shortened(name).casefold() for name in (known | changes).values())
    entries = _entries(envelope)
    for code, name in changes.items():
        ending = f" {code}" if uses[shortened(name).casefold()] > 1 else ""  # so that two classes stay two
        entries[code] = (shortened(name, NAME_BYTES - len(ending)) + ending).encode()
    data = b"".join(_ENTRY.pack(code, entries.get(code, b"")) for code in _CODES)
    bare = envelope.without(_LOOKUP)
    return replace(bare, vlrs=[*bare.vlrs, Vlr.new(_LOOKUP, b"Classification Lookup", data)])


def shortened(name: str, n_bytes: int = NAME_BYTES) -> str:
    """As much of a name as the record holds, without half a letter at its end."""
    return name.encode(errors="replace")[:n_bytes].decode(errors="ignore").strip()


def _entries(envelope: Envelope) -> dict[int, bytes]:
    """Writers fill the unused entries with zeros, which must not wipe out the name of class 0."""
    data = envelope.data(_LOOKUP) or b""
    whole = data[: len(data) - len(data) % _ENTRY.size]
    return {code: text for code, text in _ENTRY.iter_unpack(whole) if text[0]}
