"""Parses an expression, which is spelled as in Python, into a tree."""

from collections.abc import Callable
from dataclasses import replace

from sagaplan.plan import limits
from sagaplan.plan.expr import tree
from sagaplan.plan.expr.functions import FUNCTIONS
from sagaplan.plan.expr.scanner import KEYWORDS, WORDS, Scanner
from sagaplan.plan.expr.tree import NAME, Constant, Node, Path, Segment, Wildcard
from sagaplan.plan.problems import did_you_mean

_CONDITIONAL, _OR, _AND, _NOT, _COMPARISON, _PRESENT, _SUM, _PRODUCT, _SIGN = range(9)
_LEVELS = {
    "or": _OR,
    "and": _AND,
    **dict.fromkeys(["==", "!=", "<", "<=", ">", ">=", "in", "not", "is"], _COMPARISON),
    "??": _PRESENT,
    **dict.fromkeys(["+", "-"], _SUM),
    **dict.fromkeys(["*", "/", "//", "%"], _PRODUCT),
}
_CHAINS = {_OR: tree.Logic, _AND: tree.Logic, _COMPARISON: tree.Comparison, _PRESENT: tree.FirstPresent}
_TOO_DEEP = f"an expression within the limit of {limits.NESTING} on nesting"
_SPLIT = "Name its parts in value steps."
_MAX_VARIABLES = 50
_KEY_FUNCTIONS = ("len", "sum", "min", "max", "abs", "round", "str", "int", "float", "number")


def parse_expression(text: str, start: int) -> tuple[Node, int]:
    """Parse the expression that begins at `start`. Return it and the position after its closing `}`."""
    parser = _Parser(text, start)
    node = parser.expression()
    if parser.token != "}":
        parser.fail("an operator or '}'")
    if any(depth > limits.NESTING for _, _, depth in tree.walk(node)):
        parser.fail(_TOO_DEEP, _SPLIT, start)
    try:
        tree.alternatives(node)
    except OverflowError:
        parser.fail("fewer names on the two sides of ??", _SPLIT, start)
    return node, parser.position + 1


class _Parser(Scanner):
    _depth = 0

    def _span(self, start: int) -> tuple[int, int]:
        return start - self.start, self.end - self.start

    def _descend(self) -> None:
        self._depth += 1
        if self._depth > limits.NESTING:
            self.fail(_TOO_DEEP, _SPLIT)

    def expression(self, lowest: int = _CONDITIONAL) -> Node:
        """Parse an expression whose operators bind at least as tightly as `lowest`."""
        self._descend()
        start = self.position
        node = self._prefixed(lowest)
        previous = None
        while (level := _LEVELS.get(self.token, -1)) >= lowest:
            operands, ops = [node], []
            while _LEVELS.get(self.token) == level:
                ops.append(op := self._operator())
                operands.append(self.expression(_SIGN if level == _PRESENT else level + 1))
                if op.startswith("is") and not _is_word(operands[-1]):
                    self.fail("None, True or False after is", "To compare values, write ==.")
            if level == _PRESENT and (previous or _LEVELS.get(self.token, -1) > _PRESENT):
                self.fail("parentheses", "Say which comes first, as in (a ?? 0) + b or a ?? (b + 1).", start)
            node = _CHAINS.get(level, tree.Arithmetic)(tuple(operands), tuple(ops), span=self._span(start))
            previous = level
        if lowest == _CONDITIONAL and self.take("if"):
            test = self.expression(_OR)
            self.expect("else")
            node = tree.Conditional(node, test, self.expression(), span=self._span(start))
        self._depth -= 1
        return node

    def _operator(self) -> str:
        if (op := self.advance()) == "not":
            self.expect("in")
            return "not in"
        return "is not" if op == "is" and self.take("not") else op

    def _prefixed(self, lowest: int) -> Node:
        start = self.position
        if self.token in ("-", "+"):
            op, operand = self.advance(), self.expression(_SIGN)
            if isinstance(operand, Constant) and type(operand.value) in (int, float):
                return Constant(-operand.value if op == "-" else operand.value, span=self._span(start))
            return tree.Unary(op, operand, span=self._span(start))
        if self.token == "not" and lowest <= _NOT and not self._has_field():
            return tree.Unary(self.advance(), self.expression(_NOT), span=self._span(start))
        return self._trailers(self._atom(), start)

    def _has_field(self) -> bool:
        return self.text.startswith(".", self.position + len(self.token))

    def _atom(self) -> Node:
        start, token = self.position, self.token
        if token in ('"', "'"):
            return Constant(self.quoted(), span=self._span(start))
        if token in ("(", "[", "{"):
            self.advance()
            node = self._object() if token == "{" else self._sequence(")" if token == "(" else "]")
            return replace(node, span=self._span(start))
        if (number := self.number()) is not None:
            return Constant(number, span=self._span(start))
        following = self.following()
        if token in WORDS and following not in (".", "[", "??"):
            return Constant(WORDS[self.advance()], span=self._span(start))
        if token in KEYWORDS and not self._has_field():
            self.fail("a value")
        if token == "f" and following in ('"', "'"):
            self.fail("a value", "There are no f-strings. Join texts with +, or put ${...} in longer text.")
        name = self.name("a value")
        return self._call(name, [], start) if self.token == "(" else Path(name, span=self._span(start))

    def _separated(self, closing: str, read: Callable[[], None]) -> None:
        """Read the rest of a series whose first member has been read."""
        while self.take(",") and self.token != closing:
            read()
        if not self.take(closing):
            self.fail(f"an operator, ',' or {closing!r}")

    def _sequence(self, closing: str) -> Node:
        if self.take(closing):
            return tree.ListOf(())
        elements = [self.expression()]
        if self.token == "for":
            node = tree.Comprehension(elements[0], self._loops(), lazy=closing == ")")
            self.expect(closing)
            return node
        if closing == ")" and self.take(")"):
            return elements[0]
        self._separated(closing, lambda: elements.append(self.expression()))
        return tree.ListOf(tuple(elements))

    def _object(self) -> Node:
        if self.take("}"):
            return tree.ObjectOf(())
        entries = [self._entry()]
        if self.token == "for":
            node = tree.Comprehension(entries[0][1], self._loops(), key=entries[0][0])
            self.expect("}")
            return node
        self._separated("}", lambda: entries.append(self._entry()))
        return tree.ObjectOf(tuple(entries))

    def _entry(self) -> tuple[Node, Node]:
        key = self.expression()
        if self.token in (",", "}", "for"):
            self.fail("':'", "There are no sets. Use a list, and unique(...) to drop repeats.")
        self.expect(":")
        return key, self.expression()

    def _loops(self) -> tuple[tree.Loop, ...]:
        loops: list[tree.Loop] = []
        variables = 0
        while self.take("for"):
            target = self._target("in")
            if (variables := variables + len(tree.names_of(target))) > _MAX_VARIABLES:
                self.fail(f"at most {_MAX_VARIABLES} variables", _SPLIT)
            source, tests = self.expression(_OR), []
            while self.take("if"):
                tests.append(self.expression(_OR))
            loops.append(tree.Loop(target, source, tuple(tests)))
        return tuple(loops)

    def _target(self, closing: str) -> tree.Target:
        targets: list[tree.Target] = []

        def read() -> None:
            self._descend()
            targets.append(self._target(")") if self.take("(") else self._variable())
            self._depth -= 1

        read()
        is_single = self.token != ","
        self._separated(closing, read)
        return targets[0] if is_single else tuple(targets)

    def _variable(self) -> str:
        if self.token in KEYWORDS or self.token in WORDS or self.token[:1].isdigit():
            self.fail("a variable's name")
        return self.name("a variable's name")

    def _trailers(self, node: Node, start: int) -> Node:
        """Parse the fields, indexes, slices and methods that follow a value."""
        segments: list[Segment] = []

        def so_far(end: int) -> Node:
            span = (start - self.start, end - self.start)
            if not segments:
                return node
            # In (a[*].b)[0], the index applies to the whole list, so it cannot join the path.
            if isinstance(node, Path) and not node.segments:
                return Path(node.root, tuple(segments), span=span)
            return tree.Access(node, tuple(segments), span=span)

        while self.token in (".", "["):
            if len(segments) == limits.NESTING:
                self.fail(f"the end of the path (the limit on nesting is {limits.NESTING})")
            end = self.end
            if self.advance() == ".":
                name = self.name("a field's name")
                if self.token != "(":
                    segments.append(name)
                    continue
                node = self._call(f".{name}", [so_far(end)], start)
            elif self.take("*"):
                self.expect("]")
                segments.append(Wildcard.ALL)
                continue
            elif len(bounds := self._bounds()) > 1:
                node = tree.Slice(so_far(end), bounds, span=self._span(start))
            elif isinstance(key := bounds[0], Constant) and type(key.value) in (int, str):
                segments.append(key.value)
                continue
            else:
                node = tree.Index(so_far(end), key, span=self._span(start))
            if Wildcard.ALL in segments:
                hint = "For the whole list, write (a[*].b)[:3]. For each element, write a comprehension."
                self.fail("only fields and fixed indexes after [*]", hint, end)
            segments = []
        return so_far(self.end)

    def _bounds(self) -> tuple[Node, ...]:
        bounds = [Constant(None) if self.token == ":" else self.expression()]
        while len(bounds) < 3 and self.take(":"):
            bounds.append(Constant(None) if self.token in (":", "]") else self.expression())
        self.expect("]")
        return tuple(bounds)

    def _call(self, name: str, arguments: list[Node], start: int) -> Node:
        if name in ("failures", "callback_url"):
            return self._about_a_step(name, start)
        if name not in FUNCTIONS:
            self._unknown_function(name, self.end - len(name))
        function, receivers = FUNCTIONS[name], len(arguments)
        options: dict[str, Node] = {}
        keys: list[tree.Lambda] = []
        usage = f"Write {function.usage}."

        def read() -> None:
            begin = self.position
            if self.following() != "=" or not NAME.match(self.token):
                if options or keys:
                    self.fail("a named argument", usage)
                node = self.expression()
                if self.token == "for":
                    node = tree.Comprehension(node, self._loops(), lazy=True, span=self._span(begin))
                arguments.append(node)
                return
            option = self.advance()
            if option not in function.options or option in options or (option == "key" and keys):
                self.fail("another argument", usage, begin)
            self.advance()
            if option == "key":
                keys.append(self._lambda())
            else:
                options[option] = self.expression()

        self.expect("(")
        if not self.take(")"):
            read()
            self._separated(")", read)
        if not function.least <= len(arguments) - receivers <= function.most - ("start" in options):
            self.fail(f"other arguments for {name.lstrip('.')}", usage, start)
        if name == "group_by" and not keys:
            self.fail("key= for group_by", usage, start)
        key = keys[0] if keys else None
        return tree.Call(name, tuple(arguments), tuple(options.items()), key, span=self._span(start))

    def _unknown_function(self, name: str, position: int) -> None:
        is_method, word = name.startswith("."), name.lstrip(".")[:100]
        known = [one.lstrip(".") for one in FUNCTIONS if one.startswith(".") == is_method]
        known += [] if is_method else ["failures", "callback_url"]
        noun = "method" if is_method else "function"
        if other := FUNCTIONS.get(word if is_method else f".{word}"):
            hint = f" Write {other.usage}."
        elif "-" in word and word.rpartition("-")[2] in FUNCTIONS:
            hint = " Write a subtraction with spaces: a - b."
        else:
            hint = did_you_mean(word, known) or f" The {noun}s are: {', '.join(known)}."
        self.fail(f"a {noun}", f"There is no {noun} {word!r}.{hint}", position)

    def _lambda(self) -> tree.Lambda:
        start = self.position
        if self.take("lambda"):
            parameter = self._variable()
            self.expect(":")
            return tree.Lambda(parameter, self.expression())
        if self.token not in _KEY_FUNCTIONS or self.following() not in (",", ")"):
            self.fail("a lambda", "Write key=lambda x: x.field.")
        name = self.advance()
        span = self._span(start)
        return tree.Lambda("x", tree.Call(name, (Path("x", span=span),), span=span))

    def _about_a_step(self, function: str, start: int) -> Node:
        self.expect("(")
        if function == "failures":
            step = self.name("a step's id without quotes")
        elif self.token in ('"', "'"):
            step = self.quoted()
        else:
            self.fail("a step's id in quotes", "Write callback_url('step').")
        self.expect(")")
        return (tree.Failures if function == "failures" else tree.CallbackUrl)(step, span=self._span(start))


def _is_word(node: Node) -> bool:
    return isinstance(node, Constant) and (node.value is None or isinstance(node.value, bool))
