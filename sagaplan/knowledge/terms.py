"""Splits text into the terms that a search compares."""

import re
import unicodedata
from collections.abc import Sequence
from functools import lru_cache

import snowballstemmer


def _marks() -> str:
    """The combining marks, as ranges for a character class. Many are vowels, but none counts as a letter."""
    found = "".join("M" if unicodedata.category(chr(code))[0] == "M" else " " for code in range(0x1F000))
    return "".join(f"{chr(run.start())}-{chr(run.end() - 1)}" for run in re.finditer("M+", found))


MARKS = _marks()
# Han, kana, hangul, bopomofo and Yi. In these scripts, words are not separated by spaces or have particles
# attached.
_SYLLABIC = "\u3005-\u3007\u3040-\u312f\u3400-\u4dbf\u4e00-\ua48c\uac00-\ud7af\U00020000-\U0003134f"
# Thai, Lao, Myanmar, Khmer, the Tai scripts, Balinese and Javanese have no spaces either, and fewer letters.
_ALPHABETIC = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u1950-\u19df\u1a20-\u1aaf\u1b00-\u1b7f\ua980-\ua9ff"
_ALPHABETIC += "\uaa60-\uaadf"
_LETTER = re.compile(rf"[{_ALPHABETIC}](?<=\w)[{MARKS}]{{0,6}}")
_CHARACTER = re.compile(f"[{_SYLLABIC}]|{_LETTER.pattern}")
_WORD = rf"(?:[^\W_{_SYLLABIC}{_ALPHABETIC}]+[{MARKS}]*)+"
_TOKEN = re.compile(rf"([{_SYLLABIC}]+)|((?:{_LETTER.pattern})+)|({_WORD}(?:[-_.:/]{_WORD})*)")
_DIGIT = re.compile(r"[^\D0-9]")
_SEPARATOR = re.compile("[-_.:/]")
_CAMEL_CASE_BOUNDARY = re.compile("(?<=[a-z])(?=[A-Z])|(?<=[A-Z0-9])(?=[A-Z][a-z]{2})")
_DASH = re.compile("[\u2010-\u2013\u2212]")
_ACCENTS = "\u0300-\u036f\u1ab0-\u1aff\u1dc0-\u1dff\u20d0-\u20ff\ufe20-\ufe2f"
# Writers mostly leave these out: the vowel points of Hebrew, Arabic and Syriac, and Devanagari's nukta.
_OPTIONAL = "\u0591-\u05bd\u05bf\u05c1\u05c2\u05c4\u05c5\u05c7\u0610-\u061a\u0640\u064b-\u065f\u0670"
_OPTIONAL += "\u06d6-\u06ed\u0730-\u074a\u093c"
_INVISIBLE = "\u00ad\u180b-\u180f\u200b-\u200d\u2060\ufe00-\ufe0f\ufeff\U000e0100-\U000e01ef"
# The last is a colour code in a pasted log.
_IGNORED = re.compile(f"[{_ACCENTS}{_OPTIONAL}{_INVISIBLE}]|\x1b\\[[0-9;]*m")
# Unicode does not take these apart into a letter and an accent, but people type them without the stroke.
_PLAIN_LETTERS = str.maketrans("đĐłŁøØħĦı", "dDlLoOhHi")
# The Arabic article, alone or after a particle of one letter. A word's own first letters may look the same,
# so every repeat goes too.
_ARTICLE = re.compile("^(?:[وفبك]?ال|لل)+(?=..)")
_CLITIC = re.compile(r"(?<=\w)['’](?:s|t|re|ve|ll|d|m)\b")
_CODE = re.compile(r"(?=.*[a-z])(?=.*\d)(?:.*[-_]\d.*|[a-z]+\d{3,}.*)")
_MAX_TERM_LENGTH = 64
_STOP_WORDS = """a about am an and are as at be been being but by can could did do does for from had has
have he her his how i if in into is it its me my of on or our she should so such than that the their them
then there these they this those to was we were what when where which who whom whose why will with would
you your"""
_STOP = frozenset(_STOP_WORDS.split())


def terms(text: str) -> list[str]:
    """Return stems without stop words, codes and names whole and in parts, and n-grams of unspaced text."""
    found: list[str] = []
    for syllables, letters, token in _TOKEN.findall(_normalize(text)):
        if token:
            found += _token_terms(token)
        elif syllables:
            found += _runs_of(2, syllables) or [syllables]
        else:
            marked = _LETTER.findall(letters)
            found += _runs_of(2, marked) + _runs_of(3, marked) or marked
    return found


def characters(text: str) -> list[str]:
    """Return each character of unspaced text, with its marks, so that a word of one can be found."""
    return _CHARACTER.findall(_normalize(text))


def is_code(term: str) -> bool:
    """Return whether a term looks like `eq-0001` or `e404`, which identify one thing and have no synonyms."""
    return _CODE.fullmatch(term) is not None


def _runs_of(size: int, items: Sequence[str]) -> list[str]:
    return ["".join(items[start : start + size]) for start in range(len(items) - size + 1)]


def _normalize(text: str) -> str:
    if not text.isascii():
        text = _DASH.sub("-", unicodedata.normalize("NFKD", text)).translate(_PLAIN_LETTERS)
        text = _DIGIT.sub(lambda digit: str(int(digit[0])), text)
    return unicodedata.normalize("NFC", _CLITIC.sub("", _IGNORED.sub("", text)))


@lru_cache(maxsize=1 << 17)
def _token_terms(token: str) -> tuple[str, ...]:
    found = []
    # A code may sit inside a path or a file name, as in `manuals/EQ-0001.pdf`.
    for compound in dict.fromkeys([token, *re.split("[:/]", token), *re.split("[.:/]", token)]):
        if _SEPARATOR.search(compound) and ("_" in compound or any(map(str.isdigit, compound))):
            found.append(compound.casefold())
    for word in _SEPARATOR.split(token):
        camel_parts = _CAMEL_CASE_BOUNDARY.split(word)
        found += [_stem(part) for part in ([word, *camel_parts] if len(camel_parts) > 1 else camel_parts)]
    return tuple(term[:_MAX_TERM_LENGTH] for term in found if term)


def _stem(word: str) -> str:
    # A stop word in capitals, such as IT or WHO, is a name.
    if word.casefold() in _STOP and not (len(word) > 1 and word.isupper()):
        return ""
    word = _ARTICLE.sub("", word.casefold())[:_MAX_TERM_LENGTH]
    # A stemmer stores the word that it is working on, so threads cannot share one.
    return str(snowballstemmer.stemmer("english").stemWord(word)) if word.isalpha() else word
