"""Rewrites the many spellings of one mathematical answer into plain, exact LaTeX."""

import re
from fractions import Fraction

SCALES = {"thousand": 10**3, "million": 10**6, "billion": 10**9, "trillion": 10**12}
SYMBOLS = {
    "−": "-", "–": "-", "×": "\\times ", "·": "\\cdot ", "÷": "/", "±": "\\pm ", "π": "\\pi ",
    "∞": "\\infty ", "≤": "\\le ", "≥": "\\ge ", "<=": "\\le ", ">=": "\\ge ", "∪": "\\cup ",
    "∈": "\\in ", "∛": "cbrt", "½": "\\frac{1}{2}", "¼": "\\frac{1}{4}",
    "¾": "\\frac{3}{4}", "⅓": "\\frac{1}{3}", "⅔": "\\frac{2}{3}", "√": "sqrt",
}  # fmt: skip
FROM_FULL_WIDTH = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)}
SUPERSCRIPTS = "⁰¹²³⁴⁵⁶⁷⁸⁹⁻"
FROM_SUPERSCRIPT = str.maketrans(SUPERSCRIPTS, "0123456789-")
ORDINAL = r" ?(?:st|nd|rd|th) ?"
RAISED_ORDINAL = rf"(?:\\text\{{{ORDINAL}\}}|(?:\\rm)?{ORDINAL}\b)"
DECORATION = [
    (r"^[\s*`]+|[\s*`]+$|\\[()\[\]]", ""),
    (r"(?:°|\^\{? ?\\circ ?\}?) ?[CF]\b|\\(?:text)?color\{\w+\}|^(?:\\approx|≈)", ""),
    (r"\\?[$€£¥%°]|\^\{? ?\\circ ?\}?|\\degree\b", ""),
    (r"\\(?:left|right|displaystyle|[bB]igg?[lr]?)(?![a-zA-Z])", ""),
    (r"\\(?:math(?:bf|it|sf)|boldsymbol|bm|underline|boxed)\s*\{((?:[^{}]|\{[^{}]*\})*)\}", r"\1"),
    (r"\\(?:text[a-z]*|mbox|mathrm)\s*\{([^{}]*)\}", r"\\text{\1}"),
    (r"(\\text\{[^{}>]*)>?$", r"\1}"),
    (rf"(?<=\d) ?(?:\^(?:\{{ ?{RAISED_ORDINAL} ?\}}|{RAISED_ORDINAL})|ˢᵗ|ⁿᵈ|ʳᵈ|ᵗʰ)", ""),
    (rf"(\\text\{{ ?\d+){ORDINAL}\b", r"\1 "),
    (r"\\text\{([-\d.,\s]*)\}", r"\1"),
    (r"\\text\{\s*(-?[\d.,]+)\s+", r"\1 \\text{"),
    (r"\\[dt]frac", r"\\frac"),
    (r"\\frac\s*(\d)\s*(\d)", r"\\frac{\1}{\2}"),
    (r"\{[bB]matrix\}", "{pmatrix}"),
    (r"(?<=\d)(?:\{,\}|,\\! ?|\\,|[\u2009\u202f])(?=\d{3}(?!\d))", ""),
    (r"(?<!\\)\\[,;:! ]|\\q?quad|~", " "),
    (
        r"(?:\\(?=sqrt ?\()|(?<![\\a-z]))sqrt ?"
        r"(?:\(((?:[^()]|\([^()]*\))*)\)|\{([^{}]*)\}|(\d+|[a-z]))",
        r"\\sqrt{\1\2\3}",
    ),
    (r"cbrt ?(?:\(([^()]*)\)|(\d+))", r"\\sqrt[3]{\1\2}"),
    (r"(?<![\\a-zA-Z])(pi|sin|cos|tan|cot|sec|csc|log|ln)(?:(?<=pi)\b|(?= ?\())", r"\\\1 "),
    (r"(?<=\d) ?x ?(?=10\^)", r"\\times "),
    (r"\^(-\d+|\d{2,})", r"^{\1}"),
    (r"(?<=\d)-(?=[a-z]+-[a-z]{2,})", " "),
    (r"(?<![\\a-zA-Z])inf(?:inity)?\b", r"\\infty "),
    (r"\*\*", "^"),
    (r"\^\(([^()]*)\)", r"^{\1}"),
    (r"\*", r"\\cdot "),
    (r"\s+", " "),
    (r"^ |[ .]+$", ""),
]
GROUPED_NUMBER = re.compile(
    # In a tuple or a set the comma separates members; in a command's braces it does not.
    r"(?<![\d,.(\[])(?<!\\\{)(?<!^\{)[1-9]\d{0,2}(?:,\d{3})+(?![\d,)\]])|^\d{1,3}(?: \d{3})+$"
)
# Brackets beside an operator hold one number, and no pair.
OPERATOR = r"(?:/|\\cdot|\\times|\\div)"
IN_BRACKETS = r"\([1-9]\d{0,2}(?:,\d{3})+(?:\.\d+)?\)"
GROUPED_OPERAND = re.compile(rf"{OPERATOR} *{IN_BRACKETS}|{IN_BRACKETS} *{OPERATOR}")
CONJUNCTION = re.compile(r",? ?(?:\\text\{ ?(?:or|and) ?\}|\b(?:or|and)\b) ?")
SHORT_UNITS = "[kcm]m|[km]g|m[lL]|ft|in|mph|lbs?|oz|min|hrs?|sec|am|pm|st|nd|rd|th"
EXPONENT = r"(?: ?\^\{?[23]\}?)?"
TEXT_UNIT = re.compile(rf"(?<=[^\s,=])(?: ?/? ?\\text\{{[^{{}}\d]*\}}{EXPONENT})+$")
WORD_UNIT = re.compile(
    r"(?<=[\d})i])(?: (?:[A-Za-z][A-Za-z.'-]+|[mgshLCF])|(?<=\d)(?:"
    rf"{SHORT_UNITS}|[a-z]{{4,}}|/[a-z]{{2,}}))(?:[ /][A-Za-z][A-Za-z.'-]*)*{EXPONENT}$"
)
NOT_UNITS = re.compile(
    r"\b(?:factorial|halves|thirds?|fourths?|fifths?|tenths?|hundred|dozen|pi)\b"
    r"|^(?:\W|\\text|all\b)*(?:squared|cubed)\b"  # after a unit, they belong to the unit
)
COUNTS = {"a": 1, "one": 1, "two": 2, "three": 3}
PARTS = {"half": 2, "third": 3, "quarter": 4, "fourth": 4, "fifth": 5, "tenth": 10}
AND_A_PART = rf"and ({'|'.join(COUNTS)})[ -]({'|'.join(PARTS)})s?"
NUMBER_WORD = (
    r"(?:one|two|three|four|five|six|seven|eight|nine|ten|eleven|twelve|[a-z]+teen"
    r"|(?:twen|thir|for|fif|six|seven|eigh|nine)ty|a hundred|half|itself)"
)
# The words that make a number another number, when they stand just before it or just after it.
CHANGE_BEFORE = (
    r"negative|minus|twice|double|(?:half|third|quarter|root|square|cube) of"
    r"|(?:more|less|fewer|greater) than"
)
CHANGE_AFTER = (
    rf"(?:[a-z]+ )?{AND_A_PART}|(?:and|or|point|times|over) {NUMBER_WORD}|or (?:more|less|fewer)"
    r"|squared|cubed|factorial|halved|doubled|tripled|plus|minus|(?:divided|multiplied) by"
    r"|to the (?:\w+ )?power|hundred|halves|(?:third|fourth|fifth|tenth)s|and a bit"
)
IN_WORDS = [
    (r"^(?:negative|minus) ", "-"),
    (r"(?<=\d) plus (?=\d)", "+"),
    (r"(?<=\d) minus (?=\d)", "-"),
    (r"(?<=\d) (?:times|x) (?=\d)", r"\\cdot "),
    (r"(?<=\d) divided by (?=\d)", "/"),
]
DECIMAL = re.compile(r"(?<![\d.])(\d*)\.(\d*)(?:\\(?:overline|bar) ?(?:\{(\d+)\}|(\d)))?")
MIXED_NUMBER = re.compile(r"(?<![\d^_.{])(\d+)(?: ?\\frac\{(\d+)\}\{(\d+)\}| (\d+)/(\d+))")


def undecorated(text: str) -> str:
    """Remove fonts, spacing, currency, degree and percent signs, and thousands separators."""
    text = text.translate(FROM_FULL_WIDTH)
    text = re.sub(
        f"[{SUPERSCRIPTS}]+", lambda run: f"^{{{run[0].translate(FROM_SUPERSCRIPT)}}}", text
    )
    for symbol, spelling in SYMBOLS.items():
        text = text.replace(symbol, spelling)
    for pattern, replacement in DECORATION:
        text = re.sub(pattern, replacement, text)
    text = GROUPED_OPERAND.sub(lambda operand: operand[0].replace(",", ""), text)
    return GROUPED_NUMBER.sub(lambda number: re.sub("[, ]", "", number[0]), text)


def as_words(text: str) -> str | None:
    """A name, a word or a choice letter, in lower case; None for anything else."""
    plain = re.sub(r"\\text|[{}()]", "", text).strip(" .")
    return plain.lower() if re.fullmatch(r"[A-Za-z][A-Za-z' ]*", plain) else None


def has_variables(text: str) -> bool:
    without_commands = re.sub(r"\\(?:text|begin|end)\{[^{}]*\}|\\[a-zA-Z]+", "", text)
    return re.search("[a-zA-Z]", without_commands) is not None


def without_units(text: str, plain_words_too: bool) -> str:
    """Remove trailing units. Pass `plain_words_too` only if letters cannot be variables."""
    for name, scale in SCALES.items():
        text = re.sub(
            rf"(?<=\d) ?(\\text\{{)? ?{name}s?\b",
            lambda word, scale=scale: f"\\cdot {scale}{word[1] or ''}",  # type: ignore[misc]
            text,
        )
    text = CONJUNCTION.sub(", ", text)
    units = [TEXT_UNIT]
    if plain_words_too:
        units += [WORD_UNIT, TEXT_UNIT]  # plain words may follow a unit in `\text{}`
    for unit in units:
        found = unit.search(text)
        if found and not NOT_UNITS.search(found[0]):
            text = text[: found.start()]
    return text.strip()


def without_text_commands(text: str) -> str:
    """Replace each `\\text{}` with the words inside it."""
    return " ".join(re.sub(r"\\text\{([^{}]*)\}", r" \1 ", text).split())


def with_words_as_signs(text: str) -> str:
    """Rewrite `negative 4`, `3 plus 4` and `2 and a half` with mathematical signs."""
    plain = signed = without_text_commands(text)
    for pattern, sign in IN_WORDS:
        signed = re.sub(pattern, sign, signed)
    signed = re.sub(
        rf"(?<=\d)(?: [a-z]+)? {AND_A_PART}\b",
        lambda part: f" {COUNTS[part[1]]}/{PARTS[part[2]]}",
        signed,
    )
    return text if signed == plain else signed


def is_changed_by_words(text: str) -> bool:
    """Whether words that look like a unit or a lead-in make the number another one."""
    pattern = rf"\b(?:{CHANGE_BEFORE}) \d|\d (?:{CHANGE_AFTER})\b|\d .* and {NUMBER_WORD}\b"
    return re.search(pattern, without_text_commands(text), re.IGNORECASE) is not None


def as_fraction(value: Fraction) -> str:
    if value.denominator == 1:
        return str(value.numerator)
    return f"\\frac{{{value.numerator}}}{{{value.denominator}}}"


def with_exact_fractions(text: str) -> str:
    """Rewrite decimals and mixed numbers as fractions, so that they are compared exactly."""

    def decimal(number: re.Match[str]) -> str:
        whole = number[1]
        digits = number[2]
        repeating = number[3] or number[4]
        if not digits and not repeating:
            return number[0]
        value = Fraction(int(whole + digits or "0"), 10 ** len(digits))
        if repeating:
            value += Fraction(int(repeating), (10 ** len(repeating) - 1) * 10 ** len(digits))
        return as_fraction(value)

    def mixed(number: re.Match[str]) -> str:
        whole, top, bottom = (int(group) for group in number.groups() if group)
        return as_fraction(whole + Fraction(top, bottom)) if top < bottom else number[0]

    text = re.sub(r"(?<=\d)[eE]([-+]?\d{1,3})$", r"\\cdot 10^{\1}", text)
    return DECIMAL.sub(decimal, MIXED_NUMBER.sub(mixed, text))
