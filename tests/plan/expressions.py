"""Seeded random expressions: ones that mean the same in Python, and ones that need not mean anything."""

import random
import re

DATA = {
    "n": 7,
    "m": -3,
    "s": "Ab, cd é",
    "xs": [3, -1, 4, 1, 5, 9, 2, 6, 5],
    "words": ["pear", "Fig", "", "pear"],
    "d": {"a": 1, "b": 2},
    "rows": [{"k": "x", "v": 2}, {"k": "y", "v": -5}, {"k": "x", "v": 2}, {"k": "z", "v": 0}],
}
_INTEGER, _TEXT = {"type": "integer"}, {"type": "string"}
SCHEMAS = {
    "n": _INTEGER,
    "m": _INTEGER,
    "s": _TEXT,
    "xs": {"type": "array", "items": _INTEGER},
    "words": {"type": "array", "items": _TEXT},
    "d": {"type": "object", "additionalProperties": _INTEGER},
    "rows": {"type": "array", "items": {"type": "object", "properties": {"k": _TEXT, "v": _INTEGER}}},
}

# A capital stands for an expression: I for a whole number, F any number, B a boolean, S text, L a list of
# whole numbers, W of texts, R of rows, and D an object. Inside «», `v` is a whole number too.
_LEAVES = {
    "I": "n ; m ; 0 ; 1 ; 2 ; 10 ; -4 ; 1_000 ; xs[-1] ; d['a']",
    "F": "0.5 ; 2.25 ; -.125 ; 1e2 ; n",
    "B": "True ; False ; n > m",
    "S": r"""s ; 'a' ; "b c" ; '' ; ',' ; 'it\'s}' ; "\u00e9\n" ; words[0]""",
    "L": "xs ; [] ; [1] ; [2, 0, 2,]",
    "W": "words ; ['b', 'a']",
    "R": "rows",
    "D": "d ; {} ; {'b': 5}",
}
_FORMS = {
    "I": "I + I ; I - I ; I * I ; I // I ; I % I ; -I ; I - I - I ; I + I * I ; (I) ; (I - I) * I ; len(L) ; "
    "len(S) ; len(D) ; sum(L) ; sum(L, I) ; min(L) ; max(I, I) ; abs(I) ; (L)[I] ; (D)[S] ; (D).get(S, I) ; "
    "(I if B else I) ; (I or I) ; (I and I) ; int(str(I)) ; int(F) ; sum(«I» for v in L if «B») ; "
    "max(L, key=lambda v: «I», default=I) ; min(R, key=lambda r: r['k'])['v']",
    "F": "F + F ; F - F ; F * I ; (F) / 4 ; (F) // 0.5 ; (F) % 2 ; abs(F) ; float(I) ; max(F, F) ; I",
    "B": "I < I ; I <= I < I ; I == I ; F >= F ; F != I ; S == S ; 'x' + S < 'x' + S ; L == L ; L < L ; "
    "D == D ; I in L ; I not in L ; S in S ; S in D ; S in W ; not B ; not L ; B and B ; B or B ; "
    "B or B and B ; (B) ; (D).get(S) is None ; (D).get(S) is not None ; any(«B» for v in L) ; "
    "all(«B» for v in L) ; any(L) ; (S).startswith(S) ; (S).endswith((S, S))",
    "S": "S + S ; (S).lower() ; (S).upper() ; (S).strip() ; (S).strip(S) ; (S).replace(S, S) ; (S)[I] ; "
    "(S).replace(S, S, I) ; (S).join(W) ; (S)[I:I] ; (S)[::I] ; str(I) ; (W)[I] ; (S or S) ; "
    "max(W, key=len) ; (S if B else S)",
    "L": "L + L ; [I, I] ; (L)[I:] ; (L)[:I] ; (L)[I:I:I] ; sorted(L) ; sorted(L, reverse=B) ; "
    "sorted(L, key=lambda v: («B», «I»)) ; list(reversed(L)) ; list(range((I) % 9)) ; "
    "list(range(m, (I) % 9, I)) ; [«I» for v in L if «B»] ; [v * w for v in L for w in «L» if w if «B»] ; "
    "[a - b for a, b in zip(L, L)] ; [i + a * b for i, (a, b) in enumerate(zip(L, L), I)] ; "
    "list((D).values()) ; [r['v'] for r in R] ; [n for n in L] + [n]",
    "W": "(S).split() ; (S).split(S) ; (S).split(S, I) ; list(S) ; list((D).keys()) ; [k for k in D] ; "
    "sorted(W, key=lambda w: '_' + w) ; [«S» for v in L] ; W + W",
    "R": "sorted(R, key=lambda r: (r['k'], -r['v']), reverse=B) ; [{'k': S, 'v': I}] + R ; "
    "[r for r in R if r['v'] > I]",
    "D": "{S: I, S: I} ; {«S»: «I» for v in L} ; {k + S: x for k, x in (D).items() if x > I}",
}
_HOLE = re.compile(r"«([A-Z])»|\b([A-Z])\b")


def like_python(rng: random.Random, kind: str = "", depth: int = 4, has_v: bool = False) -> str:
    kind = kind or rng.choice(list(_FORMS))
    if depth == 0 or rng.random() < 0.15:
        return "v" if has_v and kind == "I" and rng.random() < 0.7 else rng.choice(_LEAVES[kind].split(" ; "))
    return _HOLE.sub(
        lambda hole: like_python(rng, hole[1] or hole[2], depth - 1, has_v or bool(hole[1])),
        rng.choice(_FORMS[kind].split(" ; ")),
    )


_ODD_LEAVES = (
    "None ; true ; gone ; gone.x ; money ; when ; 1e308 ; 1e-320 ; 0.1 ; 'NaN' ; '1e999999999' ; '-30d' ; "
    "99999999999999999999999999999999999999999999999999 ; 0.10000000000000000001 ; '9' ; '2026-01-31' ; "
    "'0001-01-01T00:00+23:59' ; '23:59:59.9Z' ; now() ; today() ; failures(n) ; callback_url('n') ; "
    "rows[*].k ; money[0] ; money[1] ; money[2] ; when[0] ; when[1] ; [[1], [None]] ; s.__class__ ; v"
)
_ODD_FORMS = (
    "X + X ; X - X ; X * X ; X / X ; (X) ?? (X) ; X < X ; X == X ; X in X ; (X)[*] ; (X).k ; round(X) ; "
    "round(X, X) ; number(X) ; float(X) ; str(X) ; unique(X) ; flatten(X) ; chunks(X, X) ; sorted([X, X]) ; "
    "group_by(X, key=lambda v: X) ; add_time(X, X) ; days_between(X, X) ; seconds_between(X, X) ; "
    "range(X) ; sum([X, X]) ; unique([X, X]) ; (X).items() ; {X: X}"
)
_PIECES = [*"()[]{}.,:'\"\\*-= \n", "${", "??", " for ", " in ", " not ", "lambda ", "\ud800", "9" * 60]


def anything(rng: random.Random, depth: int = 3) -> str:
    """Return an expression that takes no notice of types. It is nearly always well formed."""
    if depth == 0 or rng.random() < 0.2:
        return rng.choice(rng.choice([_ODD_LEAVES, rng.choice(list(_LEAVES.values()))]).split(" ; "))
    forms = rng.choice([_ODD_FORMS, rng.choice(list(_FORMS.values()))])
    return _HOLE.sub(lambda _: anything(rng, depth - 1), rng.choice(forms.split(" ; ")))


def garbled(rng: random.Random, text: str) -> str:
    at = rng.randrange(len(text) + 1)
    return text[:at] + rng.choice([*_PIECES, ""]) + text[at + rng.randrange(3) :]
