"""Clues for keys and values that have a schema, which are slow to decode.

Avro and Protobuf store a string as its UTF-8, and a number in one of a few ways. So these clues
look for what is wanted in those forms. If it might be the decoder's own work, such as a field's
name or a date, they say yes to everything.
"""

import base64
import re
import struct
from contextlib import suppress
from decimal import Decimal

from client.search import clues, json_fields
from client.search.clues import Clue
from client.search.json_fields import WantedValue
from common.schema_vocabulary import SchemaVocabulary
from protocol.varint import signed, unsigned

_BETWEEN_ESCAPES = re.compile(r'[^"\\\x00-\x1f\ud800-\udfff]+')
_END_OF_ESCAPE = re.compile("^(?:(?:u?0{0,2}[01])?[0-9a-f]|[nrt])")
_BASE64 = re.compile("[a-z0-9+/=]+")
_WORD = re.compile(r"[^-+0-9.:,{}\[\]]+")
_DECODERS_WORDS = "true,false,null,nan,infinity,z"  # these have the letters of times and exponents
_LARGEST_EXPONENT = 30


def text_clue(lowered: str, vocabulary: SchemaVocabulary) -> Clue:
    """For data whose JSON has this text, in any letter case."""
    if vocabulary.is_json:
        clue = clues.text_clue(lowered)
        return lambda data: clue(data) or (_has_break(data) and clue(data.translate(None, b"\r\n")))

    def is_stored(run: str) -> bool:
        """A run has no quotation mark, so it lies within one string of the JSON or outside all."""
        return not (
            _looks_computed(run)
            or (vocabulary.has_bytes and _BASE64.fullmatch(run))
            or any(run in name for name in vocabulary.names)
        )

    runs = [] if vocabulary.is_open else list(filter(is_stored, _BETWEEN_ESCAPES.findall(lowered)))
    stored = _END_OF_ESCAPE.sub("", max(runs, key=len, default=""))
    return clues.text_clue(stored) if stored else clues.always


def value_clue(wanted: WantedValue, vocabulary: SchemaVocabulary) -> Clue:
    """For data whose JSON has this as a whole value, or as a member's name."""
    if vocabulary.is_json:
        return clues.value_clue(wanted)
    spelled = wanted.spelled
    is_scalar = spelled is json_fields.NOT_JSON or isinstance(spelled, str | Decimal)
    if vocabulary.is_open or not is_scalar:
        return clues.always
    needles: set[bytes] = set()
    for text in {wanted.text, spelled} if isinstance(spelled, str) else {wanted.text}:
        needles.add(text.encode(errors="surrogatepass"))
        if vocabulary.has_bytes:
            with suppress(ValueError):
                needles.add(base64.b64decode(text, validate=True))
        number = json_fields.load(text)
        if isinstance(number, Decimal) and number and abs(number.adjusted()) <= _LARGEST_EXPONENT:
            needles |= _stored_forms(number)
        elif _looks_computed(text.lower()) or text.lower() in vocabulary.names:
            return clues.always
    return lambda data: any(map(data.__contains__, needles))


def _has_break(data: bytes) -> bool:
    return b"\n" in data or b"\r" in data


def _looks_computed(lowered: str) -> bool:
    """Whether numbers, times and JSON's own syntax could make up this text."""
    return all(word in _DECODERS_WORDS for word in _WORD.findall(lowered))


def _stored_forms(number: Decimal) -> set[bytes]:
    """As a float, a double, Avro's decimal, and each kind of whole number."""
    sign, digits, _ = number.as_tuple()
    unscaled = int(Decimal((sign, digits, 0)))
    forms = {struct.pack(form, float(number)) for form in ("<f", "<d")}
    forms.add(unscaled.to_bytes(max(unscaled, ~unscaled).bit_length() // 8 + 1, signed=True))
    if number == (whole := int(number)) and -(1 << 63) <= whole < 1 << 64:
        forms |= {unsigned(whole % (1 << 64)), (whole % (1 << 32)).to_bytes(4, "little")}
        if whole < 1 << 63:
            forms.add(signed(whole))
    return forms
