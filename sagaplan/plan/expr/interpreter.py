"""Evaluates an expression's tree within an allowance of work. No part of the text is run as Python."""

from collections.abc import Callable, Iterator
from typing import Any

from sagaplan.plan.expr import times, tree
from sagaplan.plan.expr.arithmetic import CONTEXT, calculate, out_of_range, transform, whole_number
from sagaplan.plan.expr.comparison import ORDERINGS, compare, equal
from sagaplan.plan.expr.environment import Environment
from sagaplan.plan.expr.errors import (
    BadCondition,
    BadExpression,
    BadReference,
    Inapplicable,
    Missing,
    Undecidable,
)
from sagaplan.plan.expr.functions import FUNCTIONS, elements, key_text, search
from sagaplan.plan.expr.keys import identities, identity, sort_keys
from sagaplan.plan.expr.tree import Node, Segment, Wildcard
from sagaplan.plan.expr.values import Shape, declare, describe, is_number, raw
from sagaplan.plan.expr.work import LIST, OBJECT, READING, Work
from sagaplan.plan.jsondata import shorten
from sagaplan.plan.sealed import misused, starts_sealed

Variables = dict[str, Any]


class Interpreter:
    """One evaluation of one expression. Its result may hold `Declared` values and Decimals."""

    def __init__(self, text: str, environment: Environment, work: Work) -> None:
        self._text, self._environment, self._work = text, environment, work
        # These are keyed by the id of a node or a list, so that a comprehension does the work only once.
        self._fixed: dict[int, Any] = {}
        self._present: dict[int, bool] = {}
        self._members: dict[int, tuple[list[Any], set[str] | None]] = {}

    def evaluate(self, node: Node, variables: Variables, *, whole: bool = False) -> Any:
        """Only the `whole` expression may be a secret, because then it is passed on as it is."""
        work = self._work
        work.left -= 2
        if work.left < 0:
            work.spend(0)
        try:
            value = _HANDLERS[type(node)](self, node, variables)
        except Missing as error:
            raise BadReference(f"{self._source(node)} does not exist: {error}.") from None
        except Undecidable as error:
            raise BadCondition(self._explain(node, variables, "cannot be decided", error)) from None
        except Inapplicable as error:
            raise BadExpression(self._explain(node, variables, "cannot be computed", error)) from None
        except ArithmeticError:
            raise out_of_range() from None
        return value if whole else self._operand(value)

    def _operand(self, value: Any) -> Any:
        if starts_sealed(value):
            raise misused(f"the expression {shorten(self._text, 200)}")
        return value

    def _source(self, node: Node) -> str:
        return shorten(self._text[slice(*node.span)], 200)

    def _explain(self, node: Node, variables: Variables, verdict: str, reason: Exception) -> str:
        absent = self._absent(node, variables)
        hint = f" {absent!r} has no value. Give a default with ??." if absent else ""
        return f"{self._source(node)} {verdict}: {reason}.{hint}"

    def _absent(self, node: Node, variables: Variables) -> str | None:
        """Return a name that the node cannot do without and that has no value, if there is one."""
        groups = tree.alternatives(node, frozenset(variables))
        return next(
            (group[0] for group in groups if all(name not in self._environment for name in group)), None
        )

    def _constant(self, node: tree.Constant, variables: Variables) -> Any:
        return node.value

    def _path(self, node: tree.Path, variables: Variables) -> Any:
        if node.root in variables:
            return self._walk(variables[node.root], node, 0)
        if id(node) not in self._fixed:
            self._fixed[id(node)] = self._marked(*self._unmarked(node, variables))
        return self._fixed[id(node)]

    def _unmarked(self, node: Node, variables: Variables) -> tuple[Any, Shape | None]:
        """Return a value and its shape apart, so that a large value is not marked to read one part of it."""
        if not isinstance(node, tree.Path) or node.root in variables:
            return self.evaluate(node, variables), None
        if node.root not in self._environment:
            return None, None
        hints = self._environment.hints
        self._work.spend(2 + (node.span[1] - node.span[0]) // 4)
        try:
            value = self._walk(self._environment[node.root], node, 0)
        except Missing as error:
            raise BadReference(f"{self._source(node)} does not exist: {error}.") from None
        return self._operand(value), hints.get(str(node)) if hints else None

    def _marked(self, value: Any, shape: Shape | None) -> Any:
        self._work.mark(value, shape)
        return declare(value, shape)

    def _access(self, node: tree.Access, variables: Variables) -> Any:
        return self._walk(self.evaluate(node.target, variables), node, 0)

    def _walk(self, value: Any, node: tree.Path | tree.Access, start: int) -> Any:
        segments = node.segments
        self._work.left -= len(segments)
        for index in range(start, len(segments)):
            segment = segments[index]
            if isinstance(value, dict) and segment in value:
                value = value[segment]
            elif segment is Wildcard.ALL and isinstance(value, dict | list):
                self._work.spend(LIST + 2 * len(value))
                members = value.values() if isinstance(value, dict) else value
                return [self._walk(member, node, index + 1) for member in members]
            elif _has_index(raw(value), segment):
                value = self._operand(raw(value))[segment]
            else:
                start_text = node.root if isinstance(node, tree.Path) else self._source(node.target)
                raise Missing(f"{start_text}{tree.format_segments(segments[:index])} is {describe(value)}")
        return value

    def _index(self, node: tree.Index, variables: Variables) -> Any:
        target, shape = self._unmarked(node.target, variables)
        key = self.evaluate(node.key, variables)
        if isinstance(target, dict):
            if (name := key_text(key, self._work)) in target:
                return self._field(target, shape, name)
        elif is_number(raw(key)) and _has_index(raw(target), index := whole_number(key, self._work)):
            return self._marked(raw(target)[index], shape.get("items") if shape else None)
        elif target is None and isinstance(node.target, tree.Path) and self._absent(node.target, variables):
            return None
        raise Missing(f"{self._source(node.target)} is {describe(target)}, and has no {describe(key)}")

    def _field(self, target: dict[str, Any], shape: Shape | None, name: str) -> Any:
        return self._marked(target[name], shape and shape.get("fields", {}).get(name, shape.get("rest")))

    def _slice(self, node: tree.Slice, variables: Variables) -> Any:
        target, shape = self._unmarked(node.target, variables)
        given = [self.evaluate(bound, variables) for bound in node.bounds]
        cut = slice(*(None if bound is None else whole_number(bound, self._work) for bound in given))
        if not isinstance(target := raw(target), list | str):
            raise Inapplicable(f"only a list or text can be sliced, and not {describe(target)}")
        if cut.step == 0:
            raise Inapplicable("the step is zero")
        length = len(range(len(target))[cut])
        self._work.spend(LIST + (length if isinstance(target, list) else length // 4))
        return self._marked(target[cut], shape if isinstance(target, list) else None)

    def _list(self, node: tree.ListOf, variables: Variables) -> Any:
        self._work.spend(LIST)
        return [self.evaluate(element, variables) for element in node.elements]

    def _object(self, node: tree.ObjectOf, variables: Variables) -> Any:
        self._work.spend(OBJECT)
        return {
            key_text(self.evaluate(key, variables), self._work): self.evaluate(value, variables)
            for key, value in node.entries
        }

    def _unary(self, node: tree.Unary, variables: Variables) -> Any:
        if node.op == "not":
            return not self._holds(node.operand, variables)
        change = CONTEXT.minus if node.op == "-" else CONTEXT.plus
        return transform(self.evaluate(node.operand, variables), change, self._work)

    def _holds(self, node: Node, variables: Variables) -> bool:
        return bool(self.evaluate(node, variables))

    def _arithmetic(self, node: tree.Chain, variables: Variables) -> Any:
        value = self.evaluate(node.operands[0], variables)
        for index, op in enumerate(node.ops, 1):
            value = calculate(value, op, self.evaluate(node.operands[index], variables), self._work)
        return value

    def _logic(self, node: tree.Chain, variables: Variables) -> Any:
        decisive = node.ops[0] == "or"
        for operand in node.operands:
            if bool(value := self.evaluate(operand, variables)) == decisive:
                break
        return value

    def _first_present(self, node: tree.Chain, variables: Variables) -> Any:
        for operand in node.operands:
            self._work.spend(1)
            if id(operand) not in self._present:
                self._work.spend(operand.span[1] - operand.span[0])
                self._present[id(operand)] = self._absent(operand, variables) is None
            if self._present[id(operand)]:
                break
        return self.evaluate(operand, variables)

    def _conditional(self, node: tree.Conditional, variables: Variables) -> Any:
        return self.evaluate(node.then if self._holds(node.test, variables) else node.otherwise, variables)

    def _comparison(self, node: tree.Chain, variables: Variables) -> bool:
        left = self.evaluate(node.operands[0], variables)
        for index, op in enumerate(node.ops, 1):
            right = self.evaluate(node.operands[index], variables)
            try:
                if not self._compare(left, op, right):
                    return False
            except Undecidable as error:
                raise Undecidable(
                    str(error) or f"{op} does not apply to {describe(left)} and {describe(right)}"
                ) from None
            left = right
        return True

    def _compare(self, left: Any, op: str, right: Any) -> bool:
        if op in ("is", "is not"):
            return (left is right) == (op == "is")
        if op in ("in", "not in"):
            return self._contains(right, left) == (op == "in")
        if op in ORDERINGS and isinstance(left, list) and isinstance(right, list):
            try:
                return bool(ORDERINGS[op](*sort_keys([left, right], self._work)))
            except TypeError:
                raise Undecidable from None
        if left is not None and right is not None:
            self._work.spend(2 * READING if op in ORDERINGS and isinstance(left, str) else 4)
            self._work.compare(left, right)
        return compare(left, op, right)

    def _contains(self, container: Any, member: Any) -> bool:
        work = self._work
        if isinstance(container, dict):
            return member is not None and key_text(member, work) in container
        if isinstance(raw(container), str) and isinstance(raw(member), str):
            search(raw(container), raw(member), work)
            return raw(member) in raw(container)
        if not isinstance(container, list):
            raise Undecidable
        if type(member) in (str, int) and (members := self._members_of(container)) is not None:
            work.spend(4)
            work.read(member)
            return identity(member) in members
        work.compare(member, container, searches=True)
        return any(equal(member, inner) for inner in container)

    def _members_of(self, container: list[Any]) -> set[str] | None:
        """Index a list of texts and whole numbers, so that searching it for each record stays linear."""
        if len(container) < 8:
            return None
        if id(container) not in self._members:
            self._work.spend(OBJECT + len(container))
            is_simple = set(map(type, container)) <= {str, int}
            # The list is kept, so that no other takes its id.
            members = set(identities(container, self._work)) if is_simple else None
            self._members[id(container)] = (container, members)
        return self._members[id(container)][1]

    def _comprehension(self, node: tree.Comprehension, variables: Variables) -> Any:
        self._work.spend(OBJECT)
        rounds = self._rounds(node.loops, variables)
        if node.key is None:
            return [self.evaluate(node.element, inner) for inner in rounds]
        return {
            key_text(self.evaluate(node.key, inner), self._work): self.evaluate(node.element, inner)
            for inner in rounds
        }

    def _rounds(self, loops: tuple[tree.Loop, ...], variables: Variables) -> Iterator[Variables]:
        """Yield the variables of each round that passes the tests. The next round overwrites them."""
        loop, rest, inner = loops[0], loops[1:], dict(variables)
        self._work.spend(4 + len(variables) // 8)
        for element in elements(self.evaluate(loop.source, variables), self._work):
            self._bind(loop.target, element, inner)
            for test in loop.tests:
                if not self.evaluate(test, inner):
                    break
            else:
                if rest:
                    yield from self._rounds(rest, inner)
                else:
                    yield inner

    def _bind(self, target: tree.Target, value: Any, variables: Variables) -> None:
        self._work.spend(1)
        if isinstance(target, str):
            variables[target] = value
        elif isinstance(value, list) and len(value) == len(target):
            for one, element in zip(target, value, strict=True):
                self._bind(one, element, variables)
        else:
            raise Inapplicable(f"{describe(value)} cannot be shared out among {len(target)} variables")

    def _call(self, node: tree.Call, variables: Variables) -> Any:
        self._work.spend(6)
        if (run := FUNCTIONS[node.name].run) is None:
            return self._own_function(node, variables)
        if node.name == "len":
            return run(self._work, self._unmarked(node.arguments[0], variables)[0])
        arguments = [self.evaluate(argument, variables) for argument in node.arguments]
        options = {name: self.evaluate(value, variables) for name, value in node.options}
        if node.key:
            options["key"] = self._function(node.key, variables)
        return run(self._work, *arguments, **options)

    def _function(self, key: tree.Lambda, variables: Variables) -> Callable[[Any], Any]:
        self._work.spend(len(variables) // 8)
        inner = dict(variables)

        def run(value: Any) -> Any:
            inner[key.parameter] = value
            return self.evaluate(key.body, inner)

        return run

    def _own_function(self, node: tree.Call, variables: Variables) -> Any:
        """Run a function that needs the environment, or that does not evaluate all of its argument."""
        if node.name in ("now", "today"):
            if id(node) not in self._fixed:
                now, timezone = self._environment.now, self._environment.timezone
                self._fixed[id(node)] = times.clock(now, timezone, only_date=node.name == "today")
            return self._fixed[id(node)]
        first = node.arguments[0]
        if node.name == ".get":
            target, shape = self._unmarked(first, variables)
            key, *default = (self.evaluate(argument, variables) for argument in node.arguments[1:])
            if not isinstance(target, dict):
                raise Inapplicable(f"{describe(target)} is not an object")
            if key is not None and (name := key_text(key, self._work)) in target:
                return self._field(target, shape, name)
            return default[0] if default else None
        decide = any if node.name == "any" else all
        if isinstance(first, tree.Comprehension) and first.lazy:
            return decide(
                self.evaluate(first.element, inner) for inner in self._rounds(first.loops, variables)
            )
        values = elements(self.evaluate(first, variables), self._work)
        self._work.spend(len(values))
        return decide(values)

    def _failures(self, node: tree.Failures, variables: Variables) -> Any:
        return self._environment.failures.get(node.step, [])

    def _callback_url(self, node: tree.CallbackUrl, variables: Variables) -> Any:
        if node.step not in self._environment.callback_urls:
            raise Missing(f"there is no receive step {node.step[:100]!r} here")
        return self._environment.callback_urls[node.step]


def _has_index(value: Any, index: Segment) -> bool:
    return isinstance(index, int) and isinstance(value, list | str) and -len(value) <= index < len(value)


_HANDLERS: dict[type, Callable[[Interpreter, Any, Variables], Any]] = {
    tree.Constant: Interpreter._constant,
    tree.Path: Interpreter._path,
    tree.Access: Interpreter._access,
    tree.Index: Interpreter._index,
    tree.Slice: Interpreter._slice,
    tree.ListOf: Interpreter._list,
    tree.ObjectOf: Interpreter._object,
    tree.Unary: Interpreter._unary,
    tree.Arithmetic: Interpreter._arithmetic,
    tree.Comparison: Interpreter._comparison,
    tree.Logic: Interpreter._logic,
    tree.FirstPresent: Interpreter._first_present,
    tree.Conditional: Interpreter._conditional,
    tree.Comprehension: Interpreter._comprehension,
    tree.Call: Interpreter._call,
    tree.Failures: Interpreter._failures,
    tree.CallbackUrl: Interpreter._callback_url,
}
