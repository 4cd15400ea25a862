"""Work that can wait never fills a pass of the web process's event loop."""

import asyncio

from spinal.service import limits
from spinal.service.web.turns import TurnQueue


async def served_in_each_pass(count, cancelled=()):
    """Let numbered tasks ask for a turn at once. Return those that went on, grouped by the loop's passes."""
    turns, passes = TurnQueue(), [[]]

    async def work(number):
        await turns.wait()
        passes[-1].append(number)

    tasks = [asyncio.create_task(work(number)) for number in range(count)]
    await asyncio.sleep(0)
    for number in cancelled:
        tasks[number].cancel()
    while not all(task.done() for task in tasks):
        passes.append([])
        await asyncio.sleep(0)
    return [served for served in passes if served]


def test_one_task_goes_on_in_each_pass_and_in_order():
    assert asyncio.run(served_in_each_pass(4)) == [[0], [1], [2], [3]]


def test_a_cancelled_task_holds_up_nobody():
    assert asyncio.run(served_in_each_pass(4, cancelled=[0, 2])) == [[1], [3]]


def test_tasks_do_not_pile_up_without_end(monkeypatch):
    monkeypatch.setattr(limits, "MAX_WAITING_TURNS", 2)
    assert asyncio.run(served_in_each_pass(4)) == [[2, 3], [0], [1]]
