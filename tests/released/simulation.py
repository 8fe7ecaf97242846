"""Seeded random runs of an engine, with everything that it asks for and reports written down.

The digests in format1/engine were made by running this file against release 0.1.0, so it is frozen with
them. It speaks to the engine only in JSON, through a driver, and imports nothing from sagaplan.
"""

import json
from hashlib import sha256
from random import Random

UNDO = {"name": "undo"}
POLICIES = {
    "read": {},
    "other": {"prepares": True},
    "flaky": {"fallback": "other"},
    "gated_read": {"gate": {"conditional": True}},
    "write": {"effect": "write", "undo": UNDO},
    "send": {"effect": "write"},
    "wire": {"effect": "write", "undo": UNDO, "prepares": True, "queue": "slow"},
    "card": {"effect": "write", "undo": UNDO, "gate": {}, "fallback": "wire"},
    "expiring": {"effect": "write", "gate": {"expires": 30}, "fallback": "card"},
    "two_keys": {"effect": "write", "undo": UNDO, "gate": {"quorum": 2, "expires": 90}},
    "for_finance": {"effect": "write", "undo": UNDO, "gate": {"roles": ["finance", "requester"]}},
    "after_read": {"effect": "write", "undo": UNDO, "requires": [["read", "write"]]},
    "for_admins": {"roles": ["admin"]},
}
TOOLS = [*POLICIES, "read", "read", "read", "flaky", "write", "write", "write", "write", "send", "card"]
CODES = ["TOOL_FAILED"] * 12 + ["BUDGET", "FORBIDDEN", "ALREADY_COMPENSATED", "REPEATED_ACTION"]
INPUTS = {"n": 1, "names": ["x", "y"]}


def digest(value):
    return sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


class Dice:
    """Uses only `Random.random`, the one method whose sequence Python promises to keep."""

    def __init__(self, seed):
        self.roll = Random(seed).random

    def chance(self, probability):
        return self.roll() < probability

    def below(self, count):
        return int(self.roll() * count)

    def pick(self, *options):
        return options[self.below(len(options))]


def random_steps(dice, earlier, count, prefix):
    steps = list(earlier)
    for number in range(count):
        steps.append(random_step(dice, f"{prefix}{number}", [step["id"] for step in steps]))
    return steps


def random_step(dice, name, names):
    def reference():
        ending = dice.pick("", "", " ?? null", " ?? null", f" ?? {dice.pick(*names)}", ".missing")
        return "${" + dice.pick(*names) + ending + "}"

    step = {"id": name, "after": [other for other in names if dice.chance(0.3)]}
    if dice.chance(0.3):
        lists = [list(range(dice.below(5))) for _ in range(6)]
        step["for_each"] = dice.pick(*lists, "${inputs.names}", reference() if names else "${inputs.n}")
    args = {"n": "${item}" if "for_each" in step else "${inputs.n}"}
    if names and dice.chance(0.4):
        args["seen"] = reference()
    kind = dice.pick(*["tool"] * 7, "wait", "ask", "task")
    if kind == "tool":
        step |= {"tool": dice.pick(*TOOLS), "args": args}
        if step["tool"] in ("read", "flaky") and dice.chance(0.4):
            field = dice.pick("n", "n", "n", "missing")
            step |= {"until": f"${{{name}.{field}}} == 2", "every": 5, "within": 12}
    elif kind == "task":
        step |= {"task": f"Study {args.get('seen')}", "tools": ["read", "other"]}
    else:
        step |= (
            {"wait": dice.pick(0, 7)} if kind == "wait" else {"ask": "Why?", "roles": dice.pick([], "cfo")}
        )
    fallback = {"tool": dice.pick("write", "card", "read", "send")} | dice.pick({}, {"args": args})
    extras = {
        "fallback": (0.25, dice.pick(fallback, fallback, {"value": args})),
        "when": (0.1, dice.pick("false", f"{args['n']} != 1")),
        "assert": (0.04, f"{args['n']} != 1"),
        "approval": (0.12 * (kind != "ask" and "until" not in step), True),
        "timeout": (0.15, 20),
        "retry": (0.1, 2),
        "reflect": (0.08, True),
    }
    return step | {key: value for key, (chance, value) in extras.items() if dice.chance(chance)}


class Simulation:
    """One run. If `earlier` is given, this one is its retry."""

    def __init__(self, driver, dice, earlier=None):
        self.driver, self.dice, self.earlier = driver, dice, earlier
        self.salt = earlier.salt + "+" if earlier else "salt"
        self.log, self.now, self.moves = [], 100.0, 0
        self.outstanding, self.stopped, self.results = {}, set(), {}
        self.requests, self.open, self.attention = {}, {}, {}
        self.writes, self.effects, self.lists, self.passed = {}, {}, {}, []
        self.luck = dice.pick(0.6, 0.8, 0.95)
        self.unkind_moves = dice.pick(20, 60, 150)
        self.source = earlier.source if earlier else dice.pick("given", "given", "model")
        self.plan = earlier.plan if earlier else self._first_plan()
        self.options = earlier.options if earlier else self._options()
        driver.begin(self.salt, self.options, given=bool(earlier) or self.source == "given", now=self.now)

    def _first_plan(self):
        dice = self.dice
        steps = random_steps(dice, [], 1 + dice.below(7), "s")
        last = steps[-1]["id"]
        return {
            "steps": steps,
            "max_parallel": dice.pick(1, 2, 32, 32),
            "timeout": dice.pick(*[None] * 5, 60),
            "on_failure": dice.pick(None, None, None, "pause"),
            "reasoning": dice.pick(None, "Because."),
            "result": dice.pick(None, None, f"${{{last}}}", f"${{{last}.missing}}"),
        }

    def _options(self):
        dice = self.dice
        budget = {
            "tool_calls": dice.pick(4, *[10_000] * 7),
            "time": dice.pick(45, *[None] * 7),
            "revisions": dice.pick(0, 1, 3, 3),
            "task_turns": dice.pick(2, 12),
        }
        return {
            "actor": {"name": "Ana", "roles": dice.pick([], ["admin"], ["admin"])},
            "on_failure": dice.pick(None, None, "compensate", "replan", "replan", "continue", "pause"),
            "review": dice.chance(0.1),
            "reflect": dice.chance(0.04),
            "budget": budget,
        }

    def play(self, interrupt=None):
        """`interrupt` is called with this simulation before each move."""
        while not self.driver.over:
            assert self.moves < 3000, "The run never ends."
            if interrupt:
                interrupt(self)
            kindly = self.moves >= self.unkind_moves
            # A workflow hands over all that has arrived, and only then lets the engine advance.
            if kindly or self.dice.chance(0.8):
                self._advance(room=128 if kindly else self.dice.pick(128, 128, 128, 128, 1, 0))
            if not self.driver.over:
                self._move(kindly)
            self.moves += 1
        self._advance(room=128)
        return self

    def _advance(self, room):
        driver = self.driver
        driver.advance()
        events, commands, stops = driver.take_events(), driver.take_commands(room), driver.take_stops()
        self.log.append([events, commands, stops, driver.next_alarm()])
        for event in events:
            self._hear(event["type"], event["step"], event["data"], event["values"])
        for command in commands:
            assert command["call"] not in self.outstanding
            self.outstanding[command["call"]] = command
        self.stopped.update(stops)

    def _hear(self, kind, step, data, values):
        if kind == "step_done":
            self.results[step] = values["result"]["data"]
        elif kind == "step_started" and "items" in values:
            self.lists[step] = [values["items"], data["count"]]
        elif kind == "plan_accepted":
            self.passed = data["passed"]
        elif kind.endswith("_requested"):
            self.requests[data["request"]] = self.open[data["request"]] = data["kind"]
        elif kind == "request_closed":
            del self.open[data["request"]]
        elif kind == "attention_needed":
            self.attention[step] = True
        elif kind == "resolution" and data["outcome"] == "accepted":
            self.attention.pop(step, None)
        elif kind == "run_ended":
            self.ending = data["status"]

    def _move(self, kindly):
        dice, driver = self.dice, self.driver
        roll = 0 if kindly else dice.roll()
        if roll > 0.992:
            driver.cancel("Cancelled.")
        elif roll > 0.987:
            driver.refuse(dice.pick("decision", "resolution"), dice.pick(None, "sent"), "It cannot be read.")
        elif roll > 0.95:
            driver.load(driver.save())
        elif roll > 0.9:
            self._pass_time(dice.pick(0.25, 1, 10, 40))
        elif self.outstanding and roll < 0.7:
            self._land(self.outstanding.pop(dice.pick(*self.outstanding)), kindly)
        elif self.attention and dice.chance(0.6):
            self._resolve(dice.pick(*self.attention), kindly)
        elif self.open or (self.requests and roll > 0.85):
            self._decide(kindly)
        elif roll > 0.88:
            self._resolve(dice.pick(*self.plan["steps"])["id"], kindly)
        elif not self.outstanding and (alarm := driver.next_alarm()) and dice.chance(0.5):
            self._pass_time(min(max(alarm - self.now, 0), 10))

    def _pass_time(self, seconds):
        self.now += seconds
        self.driver.set_clock(self.now)

    def _resolve(self, step, kindly):
        dice = self.dice
        action = "abandon" if kindly else dice.pick("retry", "retry", "done", "fail", "abandon")
        said = {"step": step, "action": action, "by": "ana", "result": dice.pick(None, {"n": 1}, {"n": 2})}
        self.driver.resolve(said | dice.pick({}, {"id": "sent", "reason": "I looked."}))

    def _decide(self, kindly):
        dice = self.dice
        stale = not self.open or (not kindly and dice.chance(0.15))
        request = dice.pick(*self.requests, "unknown") if stale else dice.pick(*self.open)
        yes = "answer" if self.requests.get(request) == "question" else "approve"
        said = {
            "request": request,
            "verdict": yes if kindly else dice.pick(*[yes] * 10, "reject", "answer"),
            "by": dice.pick("ana", " ANA", "bo"),
            "roles": dice.pick(None, ["finance", "cfo"], ["finance", "cfo"], ["requester"]),
            "reason": dice.pick(None, "No. " * 60),
            "at": dice.pick(None, self.now - 15),
        }
        if said["verdict"] == "answer":
            said["value"] = {"n": dice.below(3)}
        elif not kindly and dice.chance(0.35):
            said["args"] = {"n": dice.below(3)}
        elif dice.chance(0.3):
            said["request"] = [request, *self.open]
        self.driver.decide(said)

    def _land(self, command, kindly):
        dice, kind, call = self.dice, command["kind"], command["call"]
        status = "done"
        if call in self.stopped and dice.chance(0.5):
            status = "stopped"
        elif not kindly and not dice.chance(self.luck) and (kind != "evaluate" or dice.chance(0.1)):
            status = dice.pick("failed", "failed", "unknown", "again")
        self.stopped.discard(call)
        in_ledger = kind == "compensate" or (kind == "invoke" and "effect" in command["policy"])
        if status == "unknown" and not in_ledger:
            status = "failed"
        if kind == "invoke" and in_ledger:
            status = self._write(command, status)
        if status == "done":
            outcome = getattr(self, f"_{kind}")(command, kindly)
        else:
            error = {"code": dice.pick(*CODES), "message": "It went wrong.", "details": {"line": 1}}
            outcome = {"status": status, "attempts": dice.below(3)} | dice.pick({}, *[{"error": error}] * 9)
        self.driver.answer(command, outcome)

    def _write(self, command, status):
        """As in the ledger, only a success ends a doubt."""
        key = command["key"]
        if self.effects.get(key) == "unknown" and status in ("failed", "stopped"):
            status = "unknown"
        if status in ("done", "unknown"):
            self.effects[key] = status
            self.writes[command["call"]] = {"salt": self.salt} | command
        return status

    def _invoke(self, command, kindly):
        result = command["args"]["data"] | self.dice.pick({}, {}, {"n": 2})
        return {"value": {"data": result}, "attempts": 1 + command["spent"] + command["order"]}

    def _compensate(self, command, kindly):
        self.effects[command["key"]] = "undone"
        return {"attempts": 1}

    def _evaluate(self, command, kindly):
        if command["part"] == "gather":
            calls = [f"{command['step']}[{index}]" for index in range(command["count"])]
            return {"value": {"data": [self.results[call] for call in calls if call in self.results]}}
        results = {name: self.results.get(name) for name in command["have"]}
        outcome = self.driver.evaluate(command, self.plan, results, INPUTS)
        self.log.append(outcome)
        return outcome

    def _prepare(self, command, kindly):
        args, gate = command["args"]["data"] | (command["edits"] or {}), command["policy"].get("gate")
        settled = self.dice.chance(0.03)
        gated = gate is not None and not settled and not (gate.get("conditional") and self.dice.chance(0.5))
        prepared = {"data": "preview"} if command["policy"].get("prepares") else None
        outcome = {"value": {"data": args}, "prepared": prepared, "digest": digest(args)}
        return outcome | {"gated": gated, "settled": settled}

    def _pose(self, command, kindly):
        shown = command["args"]
        return {"value": shown, "digest": digest(shown), "gated": "question" in shown["data"]}

    def _vet(self, command, kindly):
        return {"value": {"data": command["given"]}}

    def _settle(self, command, kindly):
        if command["key"] in self.effects:
            self.effects[command["key"]] = command["finding"]
        return {"value": command["result"] if command["finding"] == "done" else None}

    def _think(self, command, kindly):
        dice = self.dice
        if kindly or dice.chance(0.3):
            return {"value": {"data": "found"}}
        tools = [dice.pick(*["read", "other"] * 9, "write") for _ in range(dice.below(4))]
        return {"calls": [{"tool": tool, "args": {"data": {"n": 0}}} for tool in tools]}

    def _accept(self, command, kindly):
        return self._accepted(self._inheritance() if self.earlier else None)

    def _consult(self, command, kindly):
        dice = self.dice
        if command["reason"] == "draft" and not command["feedback"] and dice.chance(0.97):
            return self._accepted(None)
        if kindly or dice.chance(0.4):
            return {"action": dice.pick("continue", "continue", "respond"), "value": {"data": "answer"}}
        kept = []
        for step in reversed(self.plan["steps"]):
            # A revision may write a step again under its old id, and must do so if another one needs it.
            if step["id"] in command["started"] or step["id"] in json.dumps(kept) or dice.chance(0.15):
                kept.insert(0, step)
        steps = random_steps(dice, kept, dice.below(4), f"r{len(self.salt)}_{self.moves}_")
        before, self.plan = self.plan, self.plan | {"steps": steps, "result": None}
        outcome = self._accepted(None, source="model")
        # The engine refuses a revision past the budget, and ignores one once the run is ending.
        self.plan = self.plan if command["may_replan"] else before
        return outcome

    def _accepted(self, inheritance, source=None):
        accepted = {
            "plan": self.plan,
            "stored": {"handle": digest(self.plan), "size": 100},
            "policies": POLICIES,
            "inputs": {"data": INPUTS},
            "source": source or self.source,
            "inheritance": inheritance,
        }
        return {"action": "replan", "accepted": accepted}

    def _inheritance(self):
        """Keep the earlier run's standing writes, and some of its other results."""
        earlier, kept, lists = self.earlier, [], {}
        names = [step["id"] for step in self.plan["steps"]]
        passed = [name for name in earlier.passed if name in names]
        for step in self.plan["steps"]:
            name = step["id"]
            count = earlier.lists.get(name, [None, 0])[1]
            items = [self._keep(f"{name}[{index}]", step, [index]) for index in range(count)]
            whole = self._keep(name, step, None) if all(items) else None
            kept += filter(None, [whole, *items])
            if any(items) and not whole and name not in passed:
                lists[name] = earlier.lists[name]
        return {"kept": kept, "lists": lists, "passed": passed}

    def _keep(self, call, step, indices):
        earlier, write = self.earlier, self.earlier.writes.get(call)
        kept = {"step": step["id"], "indices": indices, "tool": step.get("tool")}
        if write and earlier.effects[write["key"]] == "done":
            kept |= {name: write[name] for name in ("tool", "variant", "salt")}
            self.writes[call], self.effects[write["key"]] = write, "done"
        elif write or call not in earlier.results or self.dice.chance(0.2):
            return None
        self.results[call] = earlier.results.get(call)
        return kept


def simulate(driver, seed, interrupt=None):
    """Play a run, and up to two retries of it. Returns everything that the engine asked for and reported."""
    dice = Dice(seed)
    runs = [Simulation(driver, dice).play(interrupt)]
    while len(runs) < 3 and runs[-1].ending != "completed" and dice.chance(0.5):
        runs.append(Simulation(driver, dice, runs[-1]).play(interrupt))
    return [run.log for run in runs]
