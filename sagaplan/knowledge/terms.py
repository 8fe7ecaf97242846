"""Text as the words that a search compares."""

import re
import unicodedata
from functools import lru_cache

import snowballstemmer

# Han, kana and hangul: scripts whose words are not marked off by spaces, or carry their particles.
_UNSPACED = "\u3040-\u30ff\u3400-\u4dbf\u4e00-\u9fff\uac00-\ud7af\U00020000-\U0003134f"
_WORD = rf"[^\W_{_UNSPACED}]+"
_TOKEN = re.compile(rf"([{_UNSPACED}]+)|({_WORD}(?:[-_.:/]{_WORD})*)")
_CHARACTER = re.compile(f"[{_UNSPACED}]")
_JOINER = re.compile("[-_.:/]")
_HUMP = re.compile("(?<=[a-z])(?=[A-Z])|(?<=[A-Z0-9])(?=[A-Z][a-z]{2})")
_DASH = re.compile("[\u2010-\u2013\u2212]")
# Accents, characters of no width, and the colours in a pasted log.
_UNSEEN = re.compile("[\u0300-\u036f\u00ad\u200b-\u200d\u2060\ufeff]|\x1b\\[[0-9;]*m")
_CLITIC = re.compile(r"(?<=\w)['’](?:s|t|re|ve|ll|d|m)\b")
_CODE = re.compile(r"(?=.*[a-z])(?=.*\d)(?:.*[-_]\d.*|[a-z]+\d{3,}.*)")
_LONGEST = 64
_STOP_WORDS = """a about am an and are as at be been being but by can could did do does for from had has
have he her his how i if in into is it its me my of on or our she should so such than that the their them
then there these they this those to was we were what when where which who whom whose why will with would
you your"""
_STOP = frozenset(_STOP_WORDS.split())


def terms(text: str) -> list[str]:
    """Give English stems without stop words, Chinese bigrams, and codes and names both whole and in parts."""
    found: list[str] = []
    for run, token in _TOKEN.findall(_plain(text)):
        found += [run[at : at + 2] for at in range(max(1, len(run) - 1))] if run else _spelled(token)
    return found


def characters(text: str) -> list[str]:
    """Give the Chinese characters singly. An index needs them to answer a word of one character."""
    return _CHARACTER.findall(_plain(text))


def is_code(term: str) -> bool:
    """Say whether a term reads like `eq-0001` or `e404`, which name one thing and have no synonyms."""
    return _CODE.fullmatch(term) is not None


def _plain(text: str) -> str:
    if not text.isascii():
        text = _DASH.sub("-", unicodedata.normalize("NFKD", text))
    return unicodedata.normalize("NFC", _CLITIC.sub("", _UNSEEN.sub("", text)))


@lru_cache(maxsize=1 << 17)
def _spelled(token: str) -> tuple[str, ...]:
    found = []
    # A code may sit inside a path or a file name, as in `manuals/EQ-0001.pdf`.
    for whole in dict.fromkeys([token, *re.split("[:/]", token), *re.split("[.:/]", token)]):
        if _JOINER.search(whole) and ("_" in whole or any(map(str.isdigit, whole))):
            found.append(whole.casefold())
    for word in _JOINER.split(token):
        humps = _HUMP.split(word)
        found += [_stem(part) for part in ([word, *humps] if len(humps) > 1 else humps)]
    return tuple(term[:_LONGEST] for term in found if term)


def _stem(word: str) -> str:
    # In capitals, IT and WHO are names.
    if word.casefold() in _STOP and not (len(word) > 1 and word.isupper()):
        return ""
    word = word.casefold()[:_LONGEST]
    # A stemmer holds the word that it works on, so threads cannot share one.
    return str(snowballstemmer.stemmer("english").stemWord(word)) if word.isalpha() else word
