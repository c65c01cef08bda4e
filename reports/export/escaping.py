"""Any text as ASCII that pdflatex sets with no package, in either of its font encodings."""

import re
import unicodedata
from functools import cache

UNSET = r"\unsetcharacter"
"""The macro that stands for a character which pdflatex's fonts lack. It takes the code point."""
LONGEST_TEXT = 1500  # a cell cannot break across pages
LONGEST_WORD = 16  # that is left without a place to break the line
BREAK = r"\allowbreak{}"

TEXT = {each: "\\" + each for each in "#%&_{}"}
# After the end of a row, a bare [ or * would be read as its argument.
TEXT |= {"[": "{[}", "]": "{]}", "*": "{*}", '"': r"\texttt{\char34}", "`": r"\`{}"}
TEXT |= {"–": "{--}", "—": "{---}", "“": "{``}", "”": "{''}", "‘": "{`}", "’": "{'}"}
_TEXT_COMMANDS = {
    **{"\\": "textbackslash", "~": "textasciitilde", "^": "textasciicircum", "<": "textless", ">": "textgreater"},
    **{"|": "textbar", "…": "dots", "¡": "textexclamdown", "¿": "textquestiondown"},
    **{"ß": "ss", "æ": "ae", "Æ": "AE", "œ": "oe", "Œ": "OE", "ø": "o", "Ø": "O", "ł": "l", "Ł": "L", "ı": "i"},
}
TEXT |= {character: f"\\{name}{{}}" for character, name in _TEXT_COMMANDS.items()}

_GREEK = "alpha beta gamma delta varepsilon zeta eta theta iota kappa lambda mu nu xi pi rho varsigma sigma tau"
_GREEK += " upsilon varphi chi psi omega Gamma Delta Theta Lambda Xi Pi Sigma Upsilon Phi Psi Omega"
_SYMBOLS = "ell surd cdot times div pm leq geq neq approx infty to leftarrow leftrightarrow in oplus otimes circ"
_SYMBOLS += " wedge vee neg cap cup partial nabla dagger bullet"
_NAMES = zip(
    "αβγδεζηθικλμνξπρςστυφχψωΓΔΘΛΞΠΣΥΦΨΩℓ√·×÷±≤≥≠≈∞→←↔∈⊕⊗∘∧∨¬∩∪∂∇†•", f"{_GREEK} {_SYMBOLS}".split(), strict=True
)
MATHS = {character: "\\" + name for character, name in _NAMES} | {"−": "-", "°": r"^\circ", "⁄": "/"}
# As text, these come from a font that a small installation has only as Type 3.
MATHS |= {"$": r"\$", "§": r"\S", "£": r"\pounds"}
# TeX has no command for a Greek letter that looks like a Latin one.
TEXT |= dict(zip("ΑΒΕΖΗΙΚΜΝΟΡΤΧο", "ABEZHIKMNOPTXo", strict=True))
ACCENTS = dict(
    zip("\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0323\u0327", "`'^~=u.\"rHvdc", strict=True)
)
SCRIPTS = {"<sub>": r"\textsubscript", "<super>": r"\textsuperscript"}


def escape(text: str) -> str:
    text = " ".join(unicodedata.normalize("NFC", text).split())
    text = text if len(text) <= LONGEST_TEXT else f"{text[:LONGEST_TEXT]}…"
    return " ".join(map(_word, text.split(" ")))


def _word(word: str) -> str:
    """TeX hyphenates no name with a digit or a slash in it, so a long one gets places to break."""
    pieces = (
        re.findall(rf"[^/_@:=.-]{{1,{LONGEST_WORD // 2}}}[/_@:=.-]?|.", word) if len(word) > LONGEST_WORD else [word]
    )
    return BREAK.join(map(_piece, pieces))


def _piece(piece: str) -> str:
    # Two hyphens, commas or apostrophes would join into another character.
    return "".join(
        _character(each) + "{}" * (each in "-,'" and each == after)
        for each, after in zip(piece, f"{piece[1:]} ", strict=False)
    )


@cache
def _character(character: str) -> str:
    if character in TEXT:
        return TEXT[character]
    if character in MATHS:
        return rf"\ensuremath{{{MATHS[character]}}}"
    if " " <= character <= "~":
        return character
    letter, *marks = list(unicodedata.normalize("NFD", character))
    if marks and letter.isascii() and letter.isalpha() and all(mark in ACCENTS for mark in marks):
        for mark in marks:
            letter = f"\\{ACCENTS[mark]}{{{letter}}}"
        return letter
    kind, *codes = unicodedata.decomposition(character).split() or [""]
    if kind.startswith("<"):  # a variant of other characters, such as a subscript or a ligature
        plain = "".join(_character(chr(int(code, 16))) for code in codes)
        return f"{SCRIPTS.get(kind, '')}{{{plain}}}"
    return f"{UNSET}{{{ord(character):04X}}}"
