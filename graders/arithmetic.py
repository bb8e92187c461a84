"""Reads + - * / expressions from text and evaluates them exactly, without executing them."""

import ast
import operator
import re
from dataclasses import dataclass
from fractions import Fraction

from dllm_bench.graders.markup import braced

LONGEST_EXPRESSION = 300
FORBIDDEN = "^"  # stands in for any other operation, so that its statement fails to parse
OPERATIONS = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
}
SPELLINGS = [
    (r"\\(?:begin|end)\{\w+\*?\}|\\\\", "\n"),
    (r"\\(?:left|right|[bB]igg?[lr]?|displaystyle|math[a-z]+|text[a-z]*|boxed)(?![a-z])", ""),
    (r"\\[,;! ]|\\q?quad|[&`~]|[^\S\n]", " "),
    (r"\\[()\[\]]|\$|\\[Rr]ightarrow|\\implies|[→⇒]|[-=]>", ";"),
    (r"(?m)^ *(?:\d\d?[.)]|[-*•]) +(?=[\d(;A-Za-z])|(?i:\bstep ?\d+)", ";"),
    (r"\\times|\\cdot|\\ast|[×·⋅∗]|(?<=[\d)\]]) ?[xX] ?(?=[\d(\[])", "*"),
    (r"\\div|÷", "/"),
    (r"[−–—]", "-"),
    (r"\((?=[a-zA-Z]{2,} )", ";"),  # a remark in brackets
    (r"[\[{]", "("),
    (r"[\]}]", ")"),
    (r"(?<=[\d)]) ?\*\* ?(?=[\d(])", FORBIDDEN),
    (r"\*\*", ""),
    (r"\\[a-zA-Z]+|(?<![a-zA-Z])[a-zA-Z]++(?=\()|\bsqrt\b|\bmod\b|[√²³⌊⌋⌈⌉|%≠≈]", FORBIDDEN),
    (r"!(?= ?[-+*/=)])", FORBIDDEN),
    (r"(?<=[\d)]) *(?=\()|(?<=\)) *(?=\d)", "*"),
    (r"\.(?!\d)", ";"),
]
STATEMENT = re.compile(r"[\d.+\-*/()=^ ]+")


@dataclass(frozen=True)
class Expression:
    value: Fraction
    operands: tuple[Fraction, ...]
    results: tuple[Fraction, ...] = ()  # the intermediate value of each operation


def as_division(text: str, fraction: re.Match[str]) -> str:
    """Rewrite the `\\frac` that starts at this match, unless it lacks one of its two groups."""
    top = braced(text, fraction.end())
    if not top:
        return text
    after_top = text[fraction.end() + len(top) + 1 :]
    bottom = braced(after_top, 1) if after_top.startswith("{") else None
    if not bottom:
        return text
    return f"{text[: fraction.start()]}(({top})/({bottom})){after_top[len(bottom) + 2 :]}"


def plain_arithmetic(text: str) -> str:
    """Rewrite LaTeX, Markdown and Unicode as ASCII, and add `*` to implied products."""
    # Going backwards leaves the places of the earlier matches as they are.
    for fraction in reversed(list(re.finditer(r"\\[dt]?frac ?\{", text))):
        text = as_division(text, fraction)
    for pattern, replacement in SPELLINGS:
        text = re.sub(pattern, replacement, text)
    return text


def evaluate(source: str) -> Expression | None:
    """Returns None if `source` is not plain arithmetic, or if it divides by zero."""
    source = source.strip()

    def walk(node: ast.expr) -> Expression:
        if isinstance(node, ast.Constant):
            number = Fraction(source[node.col_offset : node.end_col_offset])
            return Expression(number, (number,))
        if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub | ast.UAdd):
            inner = walk(node.operand)
            sign = -1 if isinstance(node.op, ast.USub) else 1
            return Expression(sign * inner.value, inner.operands, inner.results)
        if isinstance(node, ast.BinOp) and type(node.op) in OPERATIONS:
            left = walk(node.left)
            right = walk(node.right)
            value = OPERATIONS[type(node.op)](left.value, right.value)
            results = (*left.results, *right.results, value)
            return Expression(value, left.operands + right.operands, results)
        raise ValueError("not plain arithmetic")

    if len(source) > LONGEST_EXPRESSION or not STATEMENT.fullmatch(source):
        return None
    try:
        return walk(ast.parse(source, mode="eval").body)
    except (SyntaxError, ValueError, ZeroDivisionError, RecursionError):
        return None
