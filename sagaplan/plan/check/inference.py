"""Infers the type of an expression, and reports what is certain to fail when it is evaluated."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from decimal import Decimal
from typing import assert_never

from sagaplan.plan.check import function_types as known
from sagaplan.plan.check import types
from sagaplan.plan.check.function_types import BOOLEAN, SIGNATURES, Need, element_of
from sagaplan.plan.check.operands import check_comparison
from sagaplan.plan.check.types import NULL, NUMBERS, TEXT, UNKNOWN, Type, list_of, union
from sagaplan.plan.diagnostics import Diagnostics
from sagaplan.plan.expr import times, tree
from sagaplan.plan.expr.environment import INPUTS
from sagaplan.plan.expr.errors import Inapplicable
from sagaplan.plan.expr.functions import FUNCTIONS
from sagaplan.plan.expr.scanner import SUBTRACTION
from sagaplan.plan.expr.tree import Node, Segment, Wildcard, format_segments
from sagaplan.plan.expr.values import TIME
from sagaplan.plan.expr.work import Work
from sagaplan.plan.jsondata import OverLimit, shorten
from sagaplan.plan.source import Place

Variables = Mapping[str, Type]


def subtraction_hint(name: str, is_known: Callable[[str], object]) -> str:
    """Return a hint if an unknown name starts with a known one and a dash, as `count-1` does."""
    start, dash, _ = name.partition("-")
    return f" {SUBTRACTION}" if dash and (start.isdigit() or is_known(start)) else ""


@dataclass
class Inference:
    """The check of one `${...}`. It knows the expression's own variables, and asks for any other name."""

    text: str
    type_of_name: Callable[[str, Variables], Type]
    diagnostics: Diagnostics
    place: Place
    is_plain: bool = False

    def infer(self, node: Node, variables: Variables) -> Type:
        match node:
            case tree.Constant(value):
                return known.NUMBER if isinstance(value, Decimal) else types.of_value(value)
            case tree.Path(root, segments):
                start = variables[root] if root in variables else self.type_of_name(root, variables)
                return self._follow(start, root, segments)
            case tree.Access(target, segments):
                return self._follow(self.infer(target, variables), self._source(target), segments)
            case tree.Index():
                return self._index(node, variables)
            case tree.Slice():
                return self._slice(node, variables)
            case tree.ListOf(elements):
                return known.row_of([self.infer(element, variables) for element in elements])
            case tree.ObjectOf():
                return self._object(node, variables)
            case tree.Unary("not", operand):
                self.infer(operand, variables)
                return BOOLEAN
            case tree.Unary(op, operand):
                return known.number_from(self._need(operand, variables, known.A_NUMBER, op))
            case tree.Chain():
                return self._chain(node, [self.infer(operand, variables) for operand in node.operands])
            case tree.Conditional(then, test, otherwise):
                self.infer(test, variables)
                return union([self.infer(then, variables), self.infer(otherwise, variables)])
            case tree.Comprehension():
                return self._comprehension(node, variables)
            case tree.Call():
                return self._call(node, variables)
            case tree.Failures(step):
                self.type_of_name(step, {})
                return known.FAILURES
            case tree.CallbackUrl():
                return TEXT
            case _:
                assert_never(node)

    def _source(self, node: Node) -> str:
        return shorten(self.text[slice(*node.span)], 200)

    def _problem(self, code: str, message: str) -> Type:
        self.diagnostics.problem(code, self.place, message)
        return UNKNOWN

    def _need(self, node: Node, variables: Variables, need: Need, user: str) -> Type:
        return self._require(self.infer(node, variables), self._source(node), need, user)

    def _require(self, given: Type, what: str, need: Need, user: str) -> Type:
        if need.is_met_by(given):
            return given
        message = f"{user} takes {need.noun}, but {what} is {given.describe()}.{need.hint(given)}"
        return self._problem("WRONG_TYPE", message)

    def _follow(self, current: Type, start: str, segments: tuple[Segment, ...]) -> Type:
        for index, segment in enumerate(segments):
            if (inner := self._step_into(current, segment)) is None:
                before = start + format_segments(segments[:index])
                return self._report_missing(before, segments[index:], current)
            current = inner
        for _ in range(segments.count(Wildcard.ALL)):
            current = list_of(current)
        return current

    def _step_into(self, current: Type, segment: Segment) -> Type | None:
        if current is UNKNOWN or not current.options:
            return UNKNOWN
        if segment is Wildcard.ALL:
            return current.members()
        if isinstance(segment, str):
            return current.field(segment)
        element = current.element(segment)
        has_characters = "string" in current.kinds and not self.is_plain
        return union([element or TEXT, TEXT]) if has_characters else element

    def _report_missing(self, before: str, rest: tuple[Segment, ...], reached: Type) -> Type:
        segment = rest[0]
        hint = _call_hint(before, segment, reached)
        if not isinstance(segment, str) or "object" not in reached.kinds:
            if "array" in reached.kinds and isinstance(segment, str):
                hint = hint or f" Write {before}[0] for its first element, or {before}[*] for each."
            elif "string" in reached.kinds and isinstance(segment, int):
                hint = f" For a part of a text, write a slice, such as {before}[:1]."
            whole = before + format_segments(rest)
            message = f"${{{whole}}} cannot exist: {before} is {reached.describe()}.{hint}"
            return self._problem("UNKNOWN_FIELD", message)
        noun = "inputs" if before == INPUTS else "fields"
        hint = (
            subtraction_hint(segment, reached.field)
            or hint
            or self.diagnostics.hint(segment, reached.names(), noun)
        )
        if before == INPUTS:
            return self._problem("UNKNOWN_INPUT", f"The plan declares no input {segment[:100]!r}.{hint}")
        return self._problem("UNKNOWN_FIELD", f"{before} has no field {segment[:100]!r}.{hint}")

    def _index(self, node: tree.Index, variables: Variables) -> Type:
        target = self._need(node.target, variables, known.A_SERIES, "An index")
        is_keyed = "object" in target.kinds or not target.options
        self._need(node.key, variables, known.A_KEY if is_keyed else known.A_NUMBER, "An index")
        found = [target.members(), TEXT if "string" in target.kinds else None]
        return union(one for one in found if one)

    def _slice(self, node: tree.Slice, variables: Variables) -> Type:
        target = self._need(node.target, variables, known.A_SEQUENCE, "A slice")
        for bound in node.bounds:
            self._need(bound, variables, known.OPTIONAL_NUMBER, "A slice")
        element = target.element()
        found = [element and list_of(element), TEXT if "string" in target.kinds else None]
        return union(one for one in found if one)

    def _object(self, node: tree.ObjectOf, variables: Variables) -> Type:
        fields, others = {}, []
        for key, value in node.entries:
            self._need(key, variables, known.A_KEY, "A key")
            if isinstance(key, tree.Constant) and type(key.value) in (str, int):
                fields[str(key.value)] = self.infer(value, variables)
            else:
                others.append(self.infer(value, variables))
        if others or not fields:
            return _map_of(union([*fields.values(), *others]))
        return types.of_schema({"type": "object", "properties": fields, "required": list(fields)})

    def _chain(self, node: tree.Chain, operands: list[Type]) -> Type:
        if isinstance(node, tree.Comparison):
            for index, op in enumerate(node.ops):
                if op not in ("is", "is not"):
                    pair = operands[index], op.removeprefix("not "), operands[index + 1]
                    check_comparison(self._source(node), *pair, self.diagnostics, self.place, computed=True)
            return BOOLEAN
        if not isinstance(node, tree.Arithmetic):
            return union(operands)
        result, what = operands[0], self._source(node.operands[0])
        for op, operand, right in zip(node.ops, node.operands[1:], operands[1:], strict=True):
            if op == "+":
                result = known.sum_of(result, right) or self._cannot_add(node, result, right)
            else:
                left = self._require(result, what, known.A_NUMBER, op)
                right = self._require(right, self._source(operand), known.A_NUMBER, op)
                result = known.NUMBER if op == "/" else known.number_from(left, right)
            what = "what comes before it"
        return result

    def _cannot_add(self, node: Node, left: Type, right: Type) -> Type:
        kinds, hint = left.kinds | right.kinds, ""
        if known.declares(left, TIME):
            hint = ' To move a time, write add_time(time, "30d").'
        elif "string" in kinds and kinds & NUMBERS:
            hint = " Convert one side, with str(...) or number(...)."
        message = f"In {self._source(node)}, + cannot join {left.describe()} and {right.describe()}.{hint}"
        return self._problem("WRONG_TYPE", message)

    def _comprehension(self, node: tree.Comprehension, variables: Variables) -> Type:
        inner = dict(variables)
        for loop in node.loops:
            source = self._need(loop.source, inner, known.A_SERIES, "for")
            self._bind(loop.target, element_of(source), loop.source, inner)
            for test in loop.tests:
                self.infer(test, inner)
        if node.key is None:
            return list_of(self.infer(node.element, inner))
        self._need(node.key, inner, known.A_KEY, "A key")
        return _map_of(self.infer(node.element, inner))

    def _bind(self, target: tree.Target, given: Type, source: Node, variables: dict[str, Type]) -> None:
        if isinstance(target, str):
            variables[target] = given
            return
        if given.options and given.element(len(target) - 1) is None:
            message = (
                f"for cannot unpack {given.describe()} from {self._source(source)} into "
                f"{len(target)} variables. For pairs, use .items(), enumerate or zip."
            )
            given = self._problem("WRONG_TYPE", message)
        for index, inner in enumerate(target):
            self._bind(inner, given.element(index) or UNKNOWN, source, variables)

    def _call(self, node: tree.Call, variables: Variables) -> Type:
        signature, name = SIGNATURES[node.name], node.name.lstrip(".")
        picks = name in ("min", "max")
        takes = (known.A_SERIES,) if picks and len(node.arguments) == 1 else signature.takes
        given = [
            self._need(argument, variables, takes[min(index, len(takes) - 1)], name)
            for index, argument in enumerate(node.arguments)
        ]
        options = {option: self.infer(value, variables) for option, value in node.options}
        key = UNKNOWN
        if "key" in FUNCTIONS[node.name].options:
            key, what = union(given) if given[1:] else element_of(given[0]), "each element"
            if node.key:
                key = self.infer(node.key.body, {**variables, node.key.parameter: key})
                what = self._source(node.key.body)
            if (picks or name == "sorted") and not known.ORDERED.is_met_by(key):
                message = (
                    f"{name} cannot order {what}, which is {key.describe()}. Give key=lambda x: x.field."
                )
                self._problem("WRONG_TYPE", message)
        self._check_contents(node, given)
        result = signature.gives if isinstance(signature.gives, Type) else signature.gives(given, key)
        if node.name == ".get":
            if isinstance(field := node.arguments[1], tree.Constant) and isinstance(field.value, str):
                result = self._follow(given[0], self._source(node.arguments[0]), (field.value,))
            return union([result, given[2] if given[2:] else NULL])
        return union([result, options["default"]]) if "default" in options else result

    def _check_contents(self, node: tree.Call, given: list[Type]) -> None:
        """Check the elements of a list that is summed or joined, and a duration that is written out."""
        if node.name == "sum" and len(given) == 1:
            self._require(element_of(given[0]), "each element", known.A_NUMBER, "sum")
        elif node.name == ".join":
            self._require(element_of(given[1]), "each element", known.A_TEXT, "join")
        elif node.name == "add_time" and isinstance(amount := node.arguments[1], tree.Constant):
            try:
                times.duration(amount.value, Work())
            except (Inapplicable, OverLimit, ArithmeticError):
                message = f"{self._source(amount)} is not a duration of up to ten years."
                self._problem("BAD_VALUE", f'{message} Give text such as "-30d" or "1h30m".')


def _map_of(value: Type) -> Type:
    return types.of_schema({"type": "object", "additionalProperties": value})


def _call_hint(before: str, segment: Segment, reached: Type) -> str:
    """Return a hint if a missing field is a method without its parentheses, or another language's length."""
    method = SIGNATURES.get(f".{segment}")
    if method and method.takes[0].is_met_by(reached):
        return f" To call the method, write {before}.{segment}(...)."
    is_length = segment in ("length", "size", "count", "len") and reached.kinds & {"array", "string"}
    return f" For its length, write len({before})." if is_length else ""
