"""The COCO toolkit's tokeniser without Java: Stanford's PTBTokenizer 3.4.1, from its behaviour.

At each position the longest match wins, and the earlier rule wins a tie. A rule's token is its
first group if it has one; the rest of its match only counts towards the length.
"""

import re
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

# Letters that Unicode added after that tokeniser was built. It drops what it doesn't know.
_NEWER = (
    "\u037f\u0528-\u052f\u0560\u0588\u05ef\u0860-\u088e\u08a1\u08ad-\u08c9\u0978\u0980\u09fc\u0af9"
    "\u0c34\u0c5a-\u0c5d\u0c80\u0cdd\u0d04\u0d54-\u0d56\u0d5f\u0de6-\u0def\u13f5-\u13fd"
    "\u1c80-\u1cbf\u4db6-\u4dbf\u9fcd-\u9fff\ua7ab-\ua7f7\uab30-\uabbf\U00010000-\U0010ffff"
)
# Numbers that are no digits, which Python's \w takes in.
_NUMERALS = (
    "²³¹¼½¾\u09f4-\u09f9\u0bf0-\u0bf2\u2070\u2074-\u2079\u2080-\u2089\u2150-\u2182\u2185-\u2189"
    "\u2460-\u2bff\u3007\u3021-\u3029\u3192-\u3195\u3220-\u32bf"
)
# The marks that stay inside a word. Those of Odia, Kannada, Sinhala and others are not among them.
MARKS = (
    "\u00ad\u02c2-\u02c5\u02d2-\u02df\u02e5-\u036f\u0375\u0384\u0385\u03f6\u0483-\u0487\u055a-\u055f"
    "\u0591-\u05bd\u05bf\u05c1\u05c2\u05c4\u05c5\u05c7\u0615-\u061a\u064b-\u065e\u0670\u06d6-\u06ed"
    "\u06fd\u06fe\u070f-\u0711\u0730-\u074a\u07a6-\u07b0\u07eb-\u07f3\u0900-\u0903\u093c-\u094e"
    "\u0951-\u0955\u0962\u0963\u0981-\u0983\u09bc-\u09cd\u09d7\u09e2\u09e3\u0a01-\u0a03\u0a3c-\u0a4d"
    "\u0a81-\u0a83\u0abc-\u0acd\u0b82\u0bbe-\u0bcd\u0c01-\u0c03\u0c3e-\u0c4d\u0c55\u0c56\u0d3e-\u0d48"
    "\u0e31-\u0e3a\u0e47-\u0e4e\u0eb1-\u0ebc\u0ec8-\u0ecd"
)
_SYMBOLS = (
    r"!-/:-@\[-`{-~"
    "¡¥-©¬®-¹¿×÷\u037e\u0387\u0589\u05be\u05c0\u05c3\u05c6\u05f3\u05f4\u0600-\u0603"
    "\u0606-\u060c\u0614\u061b\u061e\u061f\u066a\u066d\u06d4\u0700-\u070d\u07f6-\u07f8\u0964\u0965"
    "\u0e3f\u0e4f\u1fbd\u2016\u2017\u201a\u201e-\u2023\u2030-\u2038\u203b\u203e-\u2042\u2044\u2070"
    "\u2074-\u208e\u20a4\u2100-\u214f\u2155-\u215e\u2190-\u2bff\u3001\u3002\u3012\u30fb"
    "\uff01-\uff0f\uff1a-\uff20\uff3b-\uff40\uff5b-\uff65\uffe0\uffe1\uffe5\uffe6"
)  # fmt: skip

_ALPHA = rf"[^\W\d_{_NEWER}{_NUMERALS}]"
_ALNUM = rf"[^\W_{_NEWER}{_NUMERALS}]"
_LETTER = rf"(?:{_ALPHA}|[{MARKS}]|&[aeiouAEIOU](?i:acute|grave|uml);)"
_WORD = rf"{_LETTER}(?:{_LETTER}|\d)*(?:[.!?]{_LETTER}(?:{_LETTER}|\d)*)*"
_APOSTROPHE = r"(?:['’\x92]|&apos;)"
_ANY_APOSTROPHE = r"(?:['’\x92`‘\x91‛]|&apos;)"
_CLITIC = rf"{_APOSTROPHE}(?i:[msd]|re|ve|ll)"
_NOT = rf"[nN]{_ANY_APOSTROPHE}[tT]"
_ELIDED = rf"(?:[dDoOlL]{_ANY_APOSTROPHE}{_ALNUM})?{_ALNUM}+"
_COMPOUND = rf"{_ELIDED}(?:[-_\u058a\u2010\u2011]{_ELIDED})*"
_INITIALS = r"[A-Za-z](?:\.[A-Za-z])+"
_DOTTED_COMPOUND = rf"[A-Za-z0-9][A-Za-z0-9.,\xad]*(?:-(?:{_INITIALS}\.|[A-Za-z0-9\xad]+))+"
_CAPITALS = r"[A-Z]+(?:(?:&(?i:amp);|[+&])[A-Z]+)+"
_SLASHED_PART = r"[A-Za-z0-9]+(?:-[A-Za-z]+){0,2}"
_PAUSE = "[,;:\u3001]"
_GAP = r"[ \t\xa0\u2000-\u200a\u3000\n]"
_PATH = r"""[^\s"<>|()]+[^\s"<>|.!?(){},-]"""

# Abbreviations keep their full stop. These may also end a sentence.
_CLOSING = """al ala apr ariz assn aug bancorp bhd bldg blvd bros calif co colo conn corp cos ct dak
    dec ed.d esq est etc ext feb fla fri ga inc ind intl jan jr jul jun kan kans ky ltd mar md mich
    minn mo mon mont neb nev nov oct okla penn ph.d plc rd rt sep sept seq sq sr sys tel tenn thu
    thurs tue tues univ va vt wed wis wisc wyo""".split()
_CLOSING_WITH_A_CAPITAL = "Ark Az Del Ill La Mass Miss Ore Pa Tex Wash".split()
_TITLES = """adj adm adv alex assoc asst atty attys ave brig capt cf cie cmdr col comdr cpl dept det
    dr drs elec ens ft gen gov govs hon insp invt jos lieut lt maj messrs mlle mme mr mrs ms msgr mt
    natl pfc ph pres prof profs pvt rep reps rev sen sens sfc sgt spc st ste supt supts treas vs
    wm""".split()
_IRREGULAR = "mfg mtg pte ptes pty ptys ppte pptes ppty pptys".split()
_BEFORE_A_NUMBER = "art ca fig figs no nos op pp prop".split()
# After one of these, a single letter's full stop is taken to end a sentence.
_SENTENCE_STARTS = """A About According Additionally After An As At But Earlier He Her Here However
    If In It Last Many More Mr. Ms. Now Once One Other Our She Since So Some Such That The Their
    Then There These They This We What When While Yet You""".split()
_EXTENSIONS = """bat bmp c cgi class cpp dll doc docx exe gif gz h htm html jar java jpeg jpg mov
    mp3 pdf php pl png ppt ps py sql tar txt wav x xml zip""".split()

KEEP_THEIR_STOP = frozenset(
    map(str.lower, _CLOSING + _CLOSING_WITH_A_CAPITAL + _TITLES + _IRREGULAR)
)
SPLIT_IN_TWO = frozenset("cannot gimme gonna gotta lemme wanna".split())

# The toolkit also lists the brackets, but in capitals, so that they never match and stay in.
_DROPPED = frozenset(("", "''", "'", "``", "`", ".", "?", "!", ",", ":", "-", "--", "...", ";"))

# The toolkit reads all captions as one text, so the next caption's first word decides whether
# "the letter B." keeps its stop. Here that word is always the commonest one.
_WHAT_FOLLOWS = "\nA "

_LINE_BREAKS = re.compile(r"[\n\r\x0b\x0c\u2028\u2029]")
_PLAIN_CAPTION = re.compile(r"(?:[A-Za-z ]|, )*+\.? *")
_PLAIN_WORD = re.compile(r" *([A-Za-z]+)(?=[ \n])")


def _any_case(words: list[str] | frozenset[str]) -> str:
    return "(?i:" + "|".join(map(re.escape, sorted(words, key=lambda it: (-len(it), it)))) + ")"


def _capitalised(words: list[str]) -> str:
    return "(?:" + "|".join(f"{word[0]}(?i:{re.escape(word[1:])})" for word in words) + ")"


_CLOSING_ABBREVIATION = (
    rf"(?:{_any_case(_CLOSING)}|{_capitalised(_CLOSING_WITH_A_CAPITAL)}|(?i:pp?t)[ey][sS]?)\."
)
_TAG_NAME = r"[A-Za-z][A-Za-z0-9_:.-]*"
_ATTRIBUTE = rf"""{_TAG_NAME}(?: *= *(?:'[^'\n]*'|"[^"\n]*"))?"""
_TAG = (
    rf"""<(?:[!?][A-Za-z-][^>\n]*|{_TAG_NAME}(?: +{_ATTRIBUTE})* */?"""
    rf"|/{_TAG_NAME}) *>"
)

_QUOTES = str.maketrans(
    dict.fromkeys("‘‛‹\x91", "`") | dict.fromkeys("’›\x92", "'")
    | dict.fromkeys("“«\x93", "``") | dict.fromkeys("”»\x94", "''")
)  # fmt: skip
_ROUND_BRACKETS = str.maketrans({"(": "-lrb-", ")": "-rrb-", " ": "\xa0"})
_RESPELLED = {
    "(": "-lrb-", ")": "-rrb-", "[": "-lsb-", "]": "-rsb-", "{": "-lcb-", "}": "-rcb-",
    "¢": "cents", "£": "#", "€": "$", "¤": "$", "₠": "$", "\x80": "$",
    "¼": "1/4", "½": "1/2", "¾": "3/4", "⅓": "1/3", "⅔": "2/3",
    "&amp;": "&", "&lt;": "<", "&gt;": ">", "&nbsp;": "",
}  # fmt: skip


def _unbroken(token: str) -> str:
    return token.replace(" ", "\xa0")


def _without_soft_hyphens(token: str) -> str:
    return token.replace("\xad", "")


def _plain_quotes(token: str) -> str:
    return token.replace("&apos;", "'").translate(_QUOTES)


def _plain_ampersands(token: str) -> str:
    return re.sub("(?i)&amp;", "&", token)


class Rule(NamedTuple):
    pattern: re.Pattern[str]
    spell: Callable[[str], str]


def _rule(pattern: str, spell: Callable[[str], str] | str = str) -> Rule:
    return Rule(re.compile(pattern), spell if callable(spell) else lambda _: spell)


@cache
def _rules() -> list[Rule]:
    return [
        _rule(r"(?i:[cf]#|c\+\+)"),
        _rule(rf"(?={_any_case(SPLIT_IN_TWO)})(...)(?i:not|..)"),
        _rule(r"('[tT])(?i:is|was)"),
        _rule(_TAG, _unbroken),
        _rule(r"[\x96\x97\u2013-\u2015]|&(?i:md|mdash|ndash);", "--"),
        _rule(r"&(?i:amp|lt|gt|nbsp);|[()\[\]{}¢£€¤₠\x80¼½¾⅓⅔]", lambda it: _RESPELLED[it.lower()]),
        _rule(r"&#[0-9]+;"),
        # Words, and the contractions that are split from them.
        _rule(rf"({_WORD}){_CLITIC}", _without_soft_hyphens),
        _rule(rf"([A-Za-z\xad]*[A-MO-Za-mo-z]\xad*){_NOT}", _without_soft_hyphens),
        _rule(_WORD, _without_soft_hyphens),
        # Words that keep an apostrophe.
        _rule(rf"{_APOSTROPHE}(?i:n{_APOSTROPHE}?|em|till?|cause|[2-9]0s)"),
        _rule(rf"(?i:dunkin|somethin|ol|[ldj]){_APOSTROPHE}"),
        _rule(rf"[A-HJ-XZn]{_ANY_APOSTROPHE}{_ALPHA}{{2,}}"),
        _rule(rf"{_ALPHA}+[aeiouyAEIOUY]{_ANY_APOSTROPHE}[aeiouA-Z]{_ALPHA}*"),
        _rule(r"(?i:cont'd\.|nor'easter|c'mon|e'er|s'mores|ev'ry|li'l|nat'l)"),
        _rule(rf"[oO]{_ANY_APOSTROPHE}[oO]"),
        _rule(rf"([yY]{_APOSTROPHE}){_ALPHA}"),
        # Addresses.
        _rule(r"""(?i:https?)://[^\s"<>|(){}]+[^\s"<>|.!?(){},-]"""),
        _rule(rf"""(?i:www)\.(?:[^\s"<>|.!?(){{}},]+\.)+[a-zA-Z]{{2,4}}(?:/{_PATH})?"""),
        _rule(rf"""(?:[^\s"`'<>|.!?(){{}},-_$]+\.)+(?i:com|net|org|edu)(?:/{_PATH})?"""),
        _rule(r"""<?[a-zA-Z0-9][^\s"<>|(){}]*@(?:[^\s"<>|(){}.]+\.)*[^\s"<>|(){}.]+>?"""),
        _rule(rf"@[a-zA-Z_][a-zA-Z_0-9]*|#{_LETTER}+"),
        _rule(rf"({_CLITIC}|{_NOT})[^A-Za-z]", _plain_quotes),
        # Numbers.
        _rule(r"\d{1,2}[-/]\d{1,2}[-/]\d{2,4}"),
        _rule(r"[-+]?(?:\d*(?:[.:,\xad\u066b\u066c]\d+)+|\d+)", _without_soft_hyphens),
        _rule(r"[\u207a\u207b\u208a\u208b]?(?:[⁰¹²³⁴-⁹]+|[₀-₉]+)"),
        _rule(r"(?:\d{1,4}[- \xa0])?\d{1,4}(?:\\?/|\u2044)\d{1,4}", _unbroken),
        _rule(r"(?i:-(?:[lr][rcs]b)-|c\.d\.s|pro-|anti-|s&p-500|s&ls)"),
        _rule(rf"({_APOSTROPHE}[0-9][0-9]){_GAP}"),
        _rule(rf"{_SLASHED_PART}(?:\\?/{_SLASHED_PART}){{1,2}}"),
        _rule(r"[A-Z]*\$"),
        # Abbreviations.
        _rule(rf"([A-Za-z])\.{_GAP}+{_capitalised(_SENTENCE_STARTS)}{_GAP}"),
        _rule(rf"({_CLOSING_ABBREVIATION})(?s:..)"),
        _rule(rf"(?:{_any_case(_TITLES)}|[mM][ft][gG]|(?i:a\.k\.a))\."),
        _rule(rf"(?:{_INITIALS}|[A-Za-z])\."),
        _rule(rf"({_INITIALS}){_GAP}"),
        _rule(rf"({_any_case(_BEFORE_A_NUMBER)}\.){_GAP}?\d"),
        _rule(
            rf"((?:{_LETTER}|\d)+(?:\.(?:{_LETTER}|\d)+)*\.{_any_case(_EXTENSIONS)})(?:{_GAP}|[.?!,])"
        ),
        _rule(rf"({_WORD}\.){_PAUSE}", _without_soft_hyphens),
        # Telephone numbers.
        _rule(
            r"(?:\([0-9]{2,3}\)[ \xa0]?|\+{0,2}(?:[0-9]{2,4}[- \xa0])?[0-9]{2,4}[- \xa0])"
            r"[0-9]{3,4}[- \xa0]?[0-9]{3,5}",
            lambda it: it.translate(_ROUND_BRACKETS),
        ),
        _rule(r"\+{0,2}(?:[0-9]{2,4}\.)?[0-9]{2,4}\.[0-9]{3,4}\.[0-9]{3,5}"),
        # Punctuation, and faces made of it.
        _rule(r'"|&quot;', "''"),
        _rule(
            r"([<>]?[:;=][-o*']?[()DPdpO\\{@|\[\]])[^A-Za-z0-9]",
            lambda it: it.translate(_ROUND_BRACKETS),
        ),
        _rule(
            r"[-^x=~<>']_[-^x=~<>']|\([-^x=~<>'][_.]?[-^x=~<>']\)|\([\^x=~<>']-[\^x=~<>'`]\)",
            lambda it: it.translate(_ROUND_BRACKETS),
        ),
        _rule(r"-+", lambda it: "--" if 3 <= len(it) <= 4 else it),
        _rule(r"\.{3,5}|(?:\.[ \xa0]){2,4}\.|[…\x85]", "..."),
        _rule(r"@+|#+|_+|\*+|(?:\\\*){1,3}|[?!]+|<<|>>"),
        # Words joined by hyphens and the like.
        _rule(rf"({_DOTTED_COMPOUND}\.){_PAUSE}", _without_soft_hyphens),
        _rule(_DOTTED_COMPOUND, _without_soft_hyphens),
        _rule(rf"({_COMPOUND}\.){_PAUSE}"),
        _rule(_COMPOUND),
        _rule(rf"({_CAPITALS}\.){_PAUSE}", _plain_ampersands),
        _rule(_CAPITALS, _plain_ampersands),
        # A quotation that opens, even one that looks like a contraction, as 'sunny' does.
        _rule(r"(')[A-Za-z][^ \t\n\xa0]", "`"),
        _rule(rf"{_CLITIC}|{_NOT}", _plain_quotes),
        _rule(r"''|[`‘-‟\x91-\x94‹›«»]{1,2}|&apos;", _plain_quotes),
        _rule(f"[{_SYMBOLS}]"),
    ]


def tokenise(caption: str) -> str:
    if _PLAIN_CAPTION.fullmatch(caption):  # Nine in ten are.
        words = caption.lower().replace(",", " ").rstrip(". ").split()
        ends_plainly = "." not in caption or not words or words[-1] not in KEEP_THEIR_STOP
        if ends_plainly and SPLIT_IN_TWO.isdisjoint(words):
            return " ".join(words)
    return tokenise_by_rules(caption)


def tokenise_by_rules(caption: str) -> str:
    text = _LINE_BREAKS.sub(" ", caption) + _WHAT_FOLLOWS
    tokens, at = [], 0
    while at < len(caption):
        if (plain := _PLAIN_WORD.match(text, at)) and plain[1].lower() not in SPLIT_IN_TWO:
            token, at = plain[1], plain.end()
        elif text[at].isspace() and text[at] != "\x85":
            token, at = "", at + 1
        else:
            token, at = _longest_match(text, at)
        tokens.append(token.lower())
    return " ".join(token for token in tokens if token not in _DROPPED)


def _longest_match(text: str, at: int) -> tuple[str, int]:
    """The token here and where it ends. A character that no rule knows is dropped."""
    token, end, reach = "", at + 1, at
    for pattern, spell in _rules():
        if (match := pattern.match(text, at)) and match.end() > reach:
            group = 1 if pattern.groups else 0
            token, end, reach = spell(match[group]), match.end(group), match.end()
    return token, end
