"""The locks that a run holds and wants. The store grants them, in the order in which they were asked for.

The run never asks for one lock. It sends all of its claims whenever they change, so a command that is
repeated does no harm, and a claim that a reset has left behind is dropped. While it waits, whoever frees a
lock wakes it. In case that signal is lost, it also looks again after a pause that grows.
"""

from itertools import islice

from sagaplan.engine import events
from sagaplan.engine.commands import LockClaim, LocksSynced, Outcome, SyncLocks
from sagaplan.engine.ids import LOCKS
from sagaplan.engine.state import Claim, RunState
from sagaplan.plan import limits

_FIRST_PAUSE = 2.0
_LONGEST_PAUSE = 60.0


def claim(run: RunState, holder: str, call: str, names: list[str]) -> None:
    """`holder` is the id of a node, or of a scope that is to be compensated."""
    run.locks.waiting[holder] = Claim(call, names)
    run.locks.stale, run.locks.pause = True, 0.0


def release(run: RunState, holder: str) -> None:
    locks = run.locks
    if locks.held.pop(holder, None) or locks.waiting.pop(holder, None):
        locks.stale = True


def wake(run: RunState) -> None:
    run.locks.stale |= bool(run.locks.waiting)


def sync_if_due(run: RunState) -> None:
    locks = run.locks
    if locks.look_again_at is not None and locks.look_again_at <= run.now:
        locks.look_again_at = None
        wake(run)
    if locks.stale and LOCKS not in run.busy:
        locks.stale = False
        # The message must stay small. Later claims join the line as earlier ones leave it.
        first = islice((locks.held | locks.waiting).items(), limits.PARALLEL)
        claims = [LockClaim(id=holder, call=one.call, names=one.names) for holder, one in first]
        run.send(SyncLocks(claims=claims))


def on_synced(run: RunState, command: SyncLocks, outcome: Outcome) -> list[str]:
    """Returns the holders that have just been granted their locks."""
    locks = run.locks
    granted = []
    if isinstance(outcome, LocksSynced) and outcome.status == "done":
        granted = _take_answer(run, command, outcome)
    locks.stale |= outcome.status == "again"
    locks.pause = min(max(2 * locks.pause, _FIRST_PAUSE), _LONGEST_PAUSE)
    locks.look_again_at = run.now + locks.pause if locks.waiting else None
    return granted


def _take_answer(run: RunState, command: SyncLocks, synced: LocksSynced) -> list[str]:
    locks, granted = run.locks, []
    for sent in command.claims:
        if (one := locks.waiting.get(sent.id)) is None or one.names != sent.names:
            continue
        if (reason := synced.waiting.get(sent.id)) is None:
            locks.held[sent.id] = locks.waiting.pop(sent.id)
            run.emit(events.LockAcquired(step=one.call, names=one.names))
            granted.append(sent.id)
        elif not one.waits_for or (reason != one.waits_for and sent.id == next(iter(locks.waiting))):
            # Only the first in line reports each change, or a long line would flood the log.
            one.waits_for = reason
            run.emit(events.LockAwaited(step=one.call, names=one.names, reason=reason))
    return granted
