"""Finds each place where a response names an option, and what the words around it say of it."""

import re
from dataclasses import dataclass

CONTEXT = 200  # characters on each side of a letter
OPEN = r"""[\s*_`"'“‘(\[<【]*+(?:(?:option|choice|letter) [*_`"'(\[]*+)?"""
CLOSE = r"""[*_`"'”’)\]>】]*+"""
END_OF_CLAUSE = r"(?= *(?:[.,;:!(。\n]|\Z)| +(?:because|since|as|[-–—]) )"
LETTER = re.compile(
    r"(?<![0-9A-Za-zÀ-ɏ\\°])(?<![A-Za-z]['’.-])[A-Za-z](?![0-9A-Za-zÀ-ɏ]|['’-][A-Za-z]|\.[A-Za-z]\.)"
)
LINE_START = re.compile(rf"[-#• ]*{OPEN}", re.IGNORECASE)
# "A" and "I" are words too, unless one of these follows.
WORD_FOLLOWS = re.compile(r" (?!(?:is|was|seems|fits|because|since|as|or|and)\b)[a-z]")


def ending(pattern: str) -> re.Pattern[str]:
    """Matches the words that lead up to a letter."""
    return re.compile(rf"(?:{pattern}){OPEN}\Z", re.IGNORECASE)


BE = r"(?: (?:is|(?:would|must|should|will|seems to|appears to|has to) be)|是|为)"
ADVERBS = r"(?:,? (?:\w+ly|most|therefore|thus|then|here|to th(?:e|is) question),?)*"
ANSWER = r'answer|\b(?:correct|best|right|final) (?:option|choice)|"(?:option|choice)(?=")|答案'
STATES = ending(rf"(?:{ANSWER}){CLOSE}{ADVERBS}(?:{BE}{ADVERBS}{CLOSE}:?| ?[:=-]| *\n)")
CONCLUDES = ending(
    rf"\b(?:choose|pick|select|believe|go with|leaves|answer|(?:it|that){BE}|it's|must be)\b:?"
    r"|\b(?:is|be|choice|option):|\b(?:so|therefore|thus|hence|but|corresponds to|matches),?|选"
)
IS = ending(BE)
NEGATION = (
    r"\b(?:not|cannot|never|nor|if|rul\w+ out|eliminat\w+|exclud\w+|discard\w*|reject\w*|unlike\w*"
    r"|rather than|instead of|apart from|except|might think"
    r"|(?:wrong|incorrect|tempting)(?= answer))|n['’]t"
)
FILLER = r"to|be|is|it|the|that|think|believe|say|choose|pick|(?:correct |right )?answer:?"
DENIES = ending(rf"(?:{NEGATION})(?: (?:{FILLER}))* ")
IS_RIGHT = re.compile(
    r",? (?:is (?:the )?(?:correct|right|best|answer)(?: answer| option| choice| one)?|fits)"
    rf"{END_OF_CLAUSE}|[^\n]*(?:[-–—:]|\bso) \**(?:yes|correct)\W*(?:\n|\Z)",
    re.IGNORECASE,
)
WRONG = (
    r"(?:(?:is|was|seems|would be|can be)(?: also| \w+ly)? (?:wrong|incorrect|ruled out|eliminated)"
    r"|(?:is not|isn['’]t|cannot be|can['’]t be) (?:correct|right|it\b|the (?:\w+ )?answer)"
    r"|(?:is out|(?:does not|doesn['’]t) (?:work|fit))\b(?! \w))"
)
IS_WRONG = re.compile(rf",? (?:but (?:that|this|it) )?{WRONG}", re.IGNORECASE)
SHORT_NO = r"(?:[-–—:,(]|\bso) ?(?:no|not this one|wrong|incorrect)\b(?! \w)"
ENDS_IN_DOUBT = re.compile(rf"[^.\n]*(?:\b(?:it|this|which) {WRONG}|{SHORT_NO})", re.IGNORECASE)
OTHER_BEFORE = re.compile(rf"\b[A-Z]{CLOSE}(?:/| or | and )[(*]*\Z")
OTHER_AFTER = re.compile(
    rf"{CLOSE}(?:(?:/| or ) ?[(*]*[A-Z]\b|(?:,| and) ?[(*]*[A-Z]\b(?![)*]* [a-z]))"
)


@dataclass(frozen=True)
class Mention:
    letter: str
    before: str
    after: str
    option: str  # the text of the option with this letter, if it is known

    @property
    def remark(self) -> str:
        """What follows the letter, and the option's own text if that is quoted next."""
        quoted = rf"{CLOSE}[.:]?[ *(-]*{re.escape(self.option)}(?!\w)" if self.option else ""
        return re.sub(rf"(?i)\A(?:{quoted})?{CLOSE}", "", self.after)

    @property
    def quotes_option(self) -> bool:
        return bool(self.option) and len(self.after) - len(self.remark) > len(self.option)

    @property
    def is_label(self) -> bool:
        """Whether it is written as in a list of options: `B.`, `(B)`, `B:`, or alone."""
        return re.match(r"[.):\]*]|[`\"'_ ]*(?:\n|\Z)| [-–—] ", self.after) is not None

    @property
    def starts_line(self) -> bool:
        return LINE_START.fullmatch(self.before.rpartition("\n")[2]) is not None

    @property
    def is_list_entry(self) -> bool:
        """Whether it labels the text that follows it, in a line of its own or within a line."""
        if not re.match(r"(?:[.):\]*]+ ?| [-–—] )[^\s.):\]*]|[.):\]*]+ \S", self.after):
            return False
        if self.starts_line:
            return True
        is_inline = self.quotes_option or re.search(rf"(?i)[.;,] {OPEN}\Z", self.before) is not None
        return is_inline and not (self.is_stated or self.is_concluded)

    @property
    def opens_response(self) -> bool:
        is_first = LINE_START.fullmatch(self.before) is not None
        gives_reason = re.match(r",? (?:because|since|as)\b", self.after) is not None
        is_quoted = self.quotes_option and self.is_bare
        return is_first and (self.is_label or gives_reason or is_quoted) and not self.is_doubted

    @property
    def closes_response(self) -> bool:
        return self.starts_line and not re.search(r"\w", self.remark)

    @property
    def is_bare(self) -> bool:
        """Whether its line goes on with no more than the option's text."""
        return re.match(r"[^\w\n]*(?:\n|\Z)", self.remark) is not None

    @property
    def is_highlighted(self) -> bool:
        is_bracketed = self.before.endswith("(") and self.after.startswith(")")
        return is_bracketed or (self.before.endswith("**") and self.is_label)

    @property
    def is_stated(self) -> bool:
        return STATES.search(self.before) is not None

    @property
    def is_concluded(self) -> bool:
        if self.is_doubted:
            return False
        if self.quotes_option and (IS.search(self.before) or CONCLUDES.search(self.before)):
            return True
        is_last_word = self.starts_line or re.match(END_OF_CLAUSE, self.remark) is not None
        return is_last_word and CONCLUDES.search(self.before) is not None

    @property
    def is_called_right(self) -> bool:
        return IS_RIGHT.match(self.remark) is not None

    @property
    def is_rejected(self) -> bool:
        return bool(DENIES.search(self.before) or IS_WRONG.match(self.remark))

    @property
    def is_doubted(self) -> bool:
        """Whether its sentence ends by turning it down, as in `A. iron rusts, so no`."""
        remark = self.remark
        if not self.option:
            remark = remark.lstrip(":")  # in `B: No`, the option itself may be the word
        return ENDS_IN_DOUBT.match(remark.removeprefix(".")) is not None

    @property
    def is_hedged(self) -> bool:
        """Whether it is one of several letters, as in `B or C`."""
        return bool(OTHER_BEFORE.search(self.before) or OTHER_AFTER.match(self.after))


def is_a_word(written: str, mention: Mention) -> bool:
    if mention.option and mention.after.lower().startswith(f" {mention.option.lower()}"):
        return False
    if written in "ai":
        return re.match(r" +(?!because\b|since\b)\S", mention.after) is not None
    return written in "AI" and WORD_FOLLOWS.match(mention.after) is not None


def mentions(text: str, options: dict[str, str]) -> list[Mention]:
    """Every letter that stands alone. A lower-case one counts only if an option has it."""
    phrases = tuple(option for option in options.values() if re.match(r"\w \S", option))
    found = []
    for match in LETTER.finditer(text):
        letter = match[0].upper()
        before = text[max(0, match.start() - CONTEXT) : match.start()]
        option = options.get(letter, "")
        after = text[match.end() : match.end() + len(option) + CONTEXT]
        mention = Mention(letter, before, after, option)
        is_variable = match[0].islower() and letter not in (options or "ABCDEFGHIJ")
        # As in `B cells`, when that is the text of an option.
        opens_an_option = text.startswith(phrases, match.start())
        if not (is_variable or opens_an_option or is_a_word(match[0], mention)):
            found.append(mention)
    return found


def quotations(text: str, options: dict[str, str]) -> list[Mention]:
    """Every option's text that closes a sentence, in order, as a mention of its letter."""
    found = {}
    for letter, option in options.items():
        if len(option) < 2 and not option.isdigit():
            continue
        pattern = rf"(?i)(?<!\w){re.escape(option)}(?={CLOSE}(?:[.!。](?!\d)| *\n| *\Z))"
        for match in re.finditer(pattern, text):
            before = text[max(0, match.start() - CONTEXT) : match.start()]
            found[match.start(), letter] = Mention(letter, before, "", option)
    return [found[place] for place in sorted(found)]
