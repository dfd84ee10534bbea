"""The name of a job that was given none.

A name becomes a branch, which may be pushed. So only plain words of a prompt's first line go into it:
nothing that is quoted, and no part of a URL, a path, an address, a number or an identifier.
"""

import os
import re
import unicodedata

from orca_proto.v1.run_pb2 import RunRequest

# With the end of the name, that leaves `ps` room for its other columns.
_STEM_LIMIT = 20
_MOST_WORDS = 3
# A longer run of letters is more often a key than a word.
_WORD_LIMIT = 15
# A prompt says what it is about at its start, and may be megabytes long.
_READ_LIMIT = 400


def _set(words: str) -> frozenset[str]:
    return frozenset(words.split())


_FILLERS = _set(
    "a about all also an and are as at be but by can could do does for from hello hey hi how i if in into"
    " is it its just let lets like me my need now of on or our please should so some that the then there"
    " these this to up us want was we what when which why will with would you your"
    " bitte das dem den der des die ein eine einen im mit und von zu"  # German
    " au aux dans de du et la le les pour sur un une"  # French
    " con da del di el em en favor il las lo los na no o os para por que um uma una y"  # Italian and Iberian
    " dlya k po pozhaluysta s v"  # Russian
)
# Beside one of these, any word may be the secret itself.
_ABOUT_A_SECRET = re.compile(
    r"\b(pass(?:w\w*|phrase|code|e)|pwd?|secret|token|api ?key|credential|mnemonic"
    r"|kennwort|wachtwoord|contrasena|clave|senha|haslo|parol\w*)s?\b|密[码碼钥]|パスワード|비밀번호"
    # These are mostly about something else, as in "make the tests pass".
    r"|\b(pass|pin|key|seed)(?= ?[:=]| is\b| phrase\b)"
)
# So only these are then taken.
_VERBS = _set(
    "add change check create debug document explain find fix hash implement improve move refactor remove"
    " rename replace reset review rotate store test update use validate write"
)
_QUOTED = re.compile(r"""(?<!\w)'.*?(?:'(?!\w)|$)|["`“„«「『].*?(?:["`”“»」』]|$)""")
_PLAIN = re.compile(r"[(¿¡*]*([^\W\d_]+(?:[-'’][^\W\d_]+)?)[)*.,:;!?]*")  # noqa: RUF001
_LATIN = str.maketrans(
    dict(
        pair.split("=")
        for pair in _set(
            "ß=ss æ=ae œ=oe ø=o ł=l đ=d ð=d þ=th ı=i "  # noqa: RUF001
            "а=a б=b в=v г=g ґ=g д=d е=e є=ye ж=zh з=z и=i і=i й=y ј=j к=k л=l м=m н=n о=o п=p р=r "  # noqa: RUF001
            "с=s т=t у=u ф=f х=kh ц=ts ч=ch ш=sh щ=shch ъ= ы=y ь= э=e ю=yu я=ya "  # noqa: RUF001
            "α=a β=v γ=g δ=d ε=e ζ=z η=i θ=th ι=i κ=k λ=l μ=m ν=n ξ=x ο=o π=p ρ=r σ=s ς=s τ=t υ=y "  # noqa: RUF001
            "φ=f χ=ch ψ=ps ω=o"
        )
    )
)
# Chinese and Japanese put no spaces around a word in Latin letters, nor Korean after it.
_UNSPACED = re.compile("[\u3000-\u30ff\u3400-\u9fff\uac00-\ud7af\uff00-\uffef]+")


def _in_latin(text: str) -> str:
    """In lower case and without accents. Letters of the scripts that we cannot spell stay as they are."""
    parts = unicodedata.normalize("NFD", text.lower().translate(_LATIN))
    bare = "".join(each for each in parts if not "\u0300" <= each <= "\u036f")
    return unicodedata.normalize("NFC", bare).translate(_LATIN)


def _plain_words(line: str) -> list[str]:
    words = []
    for token in _QUOTED.sub(" ", line).split():
        for piece in [token] if re.search(r"[/\\@=]", token) else _UNSPACED.split(token):
            plain = _PLAIN.fullmatch(piece)
            word = plain[1] if plain else ""
            is_acronym = word.isupper() and len(word) <= 5
            if word[1:].islower() or is_acronym:  # and so no random mix of cases
                latin = re.sub(r"^[a-z]['’](?=..)|['’]", "", _in_latin(word))  # noqa: RUF001
                if latin.isascii() and 1 < len(latin) <= _WORD_LIMIT:
                    words.append(latin)
    return words


def from_prompt(prompt: str) -> str:
    """A few of its first words. Empty if none will do."""
    line = unicodedata.normalize("NFC", prompt.lstrip()[: _READ_LIMIT + 1].partition("\n")[0])
    if len(line) > _READ_LIMIT:
        line = line.rpartition(" ")[0]  # its last word may be cut
    words = [word for word in _plain_words(line) if word not in _FILLERS]
    if secret := _ABOUT_A_SECRET.search(_in_latin(re.sub(r"\w+://[!-~]+|[_-]", " ", line))):
        words = [word for word in words[:1] if word in _VERBS] + [
            word for word in words if word == secret[0]
        ][:1]
    stem = ""
    for word in words[:_MOST_WORDS]:
        longer = f"{stem}-{word}" if stem else word
        if len(longer) > _STEM_LIMIT:
            break
        stem = longer
    return stem


def default_name(request: RunRequest, job_id: str) -> str:
    """It depends on nothing else, so a repeat has the same. The id keeps it apart from all earlier names."""
    intent = request.intent
    wanted = request.fan_out.agents or [intent.agent]
    program = b"shell" if intent.shell else os.path.basename(next(iter(intent.argv), b""))
    command = "-".join(sorted({each.agent for each in wanted})).encode() or program
    stem = re.sub(rb"[^A-Za-z0-9]+", b"-", command)[:_STEM_LIMIT].strip(b"-").decode()
    return f"{from_prompt(wanted[0].prompt) or stem or 'job'}-{job_id[:6]}"
