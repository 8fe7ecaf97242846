"""Splits text into the terms that a search compares."""

import re
import unicodedata
from functools import lru_cache

import snowballstemmer

# Han, kana and hangul. In these scripts, words are not separated by spaces or have particles attached.
_UNSPACED = "\u3040-\u30ff\u3400-\u4dbf\u4e00-\u9fff\uac00-\ud7af\U00020000-\U0003134f"
_WORD = rf"[^\W_{_UNSPACED}]+"
_TOKEN = re.compile(rf"([{_UNSPACED}]+)|({_WORD}(?:[-_.:/]{_WORD})*)")
_CHARACTER = re.compile(f"[{_UNSPACED}]")
_SEPARATOR = re.compile("[-_.:/]")
_CAMEL_CASE_BOUNDARY = re.compile("(?<=[a-z])(?=[A-Z])|(?<=[A-Z0-9])(?=[A-Z][a-z]{2})")
_DASH = re.compile("[\u2010-\u2013\u2212]")
# Accents, zero-width characters, and the colour codes in a pasted log.
_IGNORED = re.compile("[\u0300-\u036f\u00ad\u200b-\u200d\u2060\ufeff]|\x1b\\[[0-9;]*m")
_CLITIC = re.compile(r"(?<=\w)['’](?:s|t|re|ve|ll|d|m)\b")
_CODE = re.compile(r"(?=.*[a-z])(?=.*\d)(?:.*[-_]\d.*|[a-z]+\d{3,}.*)")
_MAX_TERM_LENGTH = 64
_STOP_WORDS = """a about am an and are as at be been being but by can could did do does for from had has
have he her his how i if in into is it its me my of on or our she should so such than that the their them
then there these they this those to was we were what when where which who whom whose why will with would
you your"""
_STOP = frozenset(_STOP_WORDS.split())


def terms(text: str) -> list[str]:
    """Return English stems without stop words, Chinese bigrams, and codes and names whole and in parts."""
    found: list[str] = []
    for run, token in _TOKEN.findall(_normalize(text)):
        found += (
            [run[start : start + 2] for start in range(max(1, len(run) - 1))] if run else _token_terms(token)
        )
    return found


def characters(text: str) -> list[str]:
    """Return each Chinese character. The index needs them to match a word of one character."""
    return _CHARACTER.findall(_normalize(text))


def is_code(term: str) -> bool:
    """Return whether a term looks like `eq-0001` or `e404`, which identify one thing and have no synonyms."""
    return _CODE.fullmatch(term) is not None


def _normalize(text: str) -> str:
    if not text.isascii():
        text = _DASH.sub("-", unicodedata.normalize("NFKD", text))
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
    word = word.casefold()[:_MAX_TERM_LENGTH]
    # A stemmer stores the word that it is working on, so threads cannot share one.
    return str(snowballstemmer.stemmer("english").stemWord(word)) if word.isalpha() else word
