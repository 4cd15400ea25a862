"""Spreads work that can wait over the passes of the event loop.

asyncio runs all that is ready before it reads a socket again, so a stop waits for a whole pass or two.
"""

import asyncio
import time
from collections import deque

from spinal.service import limits
from spinal.service.limits import RateLimiter


class TurnQueue:
    """Lets one task go on in each pass, in order. Those passes get only a share of the processor."""

    def __init__(self) -> None:
        self._waiting: deque[asyncio.Future[None]] = deque()
        self._processor_time = RateLimiter(limits.TURNS_SHARE, limits.TURNS_BURST_S)
        self._giving: asyncio.Task[None] | None = None

    async def wait(self) -> None:
        """Wait for a turn, which lasts until the task next waits."""
        if len(self._waiting) >= limits.MAX_WAITING_TURNS:  # or clients that have left would pile up
            return
        turn = asyncio.get_running_loop().create_future()
        self._waiting.append(turn)
        if self._giving is None or self._giving.done():
            self._giving = asyncio.create_task(self._give_turns())
        await turn

    async def _give_turns(self) -> None:
        while self._waiting:
            if not (turn := self._waiting.popleft()).cancelled():
                began_s = time.thread_time()
                turn.set_result(None)
                await asyncio.sleep(0)
                await self._processor_time.acquire(min(time.thread_time() - began_s, limits.LONGEST_TURN_S))
