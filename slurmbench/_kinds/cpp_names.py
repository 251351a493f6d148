"""What a C++ file does with a name, which decides how a param of that name can reach it.

These are patterns over the text, not a parser. Where one is wrong, the compiler says so.
"""

from __future__ import annotations

import re
from collections.abc import Iterable
from pathlib import Path

_COMMENT_OR_STRING = re.compile(r'//[^\n]*|/\*.*?\*/|"(?:\\.|[^"\\\n])*"', re.DOTALL)
_NOT_A_TYPE = "return|case|else|do|define|undef|ifdef|ifndef|defined|if|elif|unroll|sizeof"
_NUMBER = r"[-+]?\d[\w.]*"


def read(path: Path) -> str:
    """Bytes that are not UTF-8, as in an old comment, are kept as they are."""
    return path.read_text(encoding="utf-8-sig", errors="surrogateescape")


def code_of(texts: Iterable[str]) -> str:
    return _COMMENT_OR_STRING.sub(" ", "\n".join(texts))


def mentions(code: str, name: str) -> bool:
    return bool(re.search(rf"\b{name}\b", code))


def template_parameter(code: str, name: str) -> str | None:
    """The word before the name in a template's parameters, such as `int` or `typename`."""
    found = re.search(rf"\btemplate\s*<(?:[^<>;{{]*,)?[^<>;{{,=]*?(\w+)\s+{name}\s*[,=>]", code)
    return found[1] if found else None


def declares(code: str, name: str) -> bool:
    """As a variable, an argument or a template's parameter, any of which a macro would break."""
    code = re.sub(r"(?m)^\s*#.*", "", code)
    typed = rf"\b(?!(?:{_NOT_A_TYPE})\b)\w+[ \t]+{name}\s*[,;)>\[{{]"
    return bool(re.search(rf"{typed}|\b{name}\s*=(?!=)", code))


def calls(code: str, name: str) -> bool:
    return bool(re.search(rf"\b{name}\s*(\(|<<<|<[^<>;]*>\s*(\(|<<<))", code))


def template_argument(code: str, name: str) -> bool:
    lists = re.findall(r"\w\s*<([^<>;]*)>\s*(?:\(|<<<)", code)
    return any(mentions(each, name) for each in lists)


def with_value(text: str, name: str, value: str) -> str:
    """The text with `value` in place of that of its own `#define NAME 16` or `const int NAME = 16`."""
    text = re.sub(
        rf"(?m)^([ \t]*#[ \t]*define[ \t]+{name})[ \t]+[^\n\\]*?(?=/\*|$)",
        lambda at: f"{at[1]} {value} ",
        text,
    )
    constant = rf"(\b(?:const|constexpr)\b[^;(){{}}<>]*?\b{name}\s*=\s*){_NUMBER}(?=\s*[,;])"
    return re.sub(constant, lambda at: at[1] + value, text)
