"""An event loop in virtual time, which knows the process that each callback belongs to.

Time jumps to the next timer once nothing is ready. A paused process's callbacks are held back.
So are a dead one's, for good: cancelling its tasks would let their `finally` blocks tidy up.
"""

import asyncio
import contextvars
import heapq
from collections import deque
from itertools import count

PROCESS = contextvars.ContextVar("process", default=None)


class Process:
    def __init__(self, loop, machine):
        self.machine = machine
        self.paused = self.dead = False
        self.held = []
        self.after_step = None
        self.tasks = self.helpers = None  # its host's
        self.context = contextvars.Context()
        self.context.run(PROCESS.set, self)
        self._loop = loop
        loop.processes.append(self)

    def spawn(self, work):
        return self._loop.create_task(work, context=self.context.copy())

    def later(self, delay_s, callback, *arguments):
        return self._loop.call_later(delay_s, callback, *arguments, context=self.context)

    def resume(self):
        if not self.dead:
            self.paused = False
            self._loop.ready.extend(self.held)
            self.held = []

    def kill(self):
        self.paused = self.dead = True


class _Handle:
    """Stands for asyncio's own, which take a tenth of a run to make and call."""

    __slots__ = ("_when", "arguments", "callback", "context")

    def __init__(self, when, callback, arguments, context):
        self._when = when
        self.callback = callback
        self.arguments = arguments
        self.context = contextvars.copy_context() if context is None else context

    def when(self):
        return self._when

    def cancel(self):
        self.callback = self.arguments = None

    def cancelled(self):
        return self.callback is None


class VirtualLoop(asyncio.AbstractEventLoop):
    def __init__(self):
        self.now = 0.0
        self.steps = 0
        self.ready = deque()
        self.processes = []
        self.failure = None
        self.over = False
        self.outside = contextvars.Context()  # of what no process can stop
        self._timers = []
        self._order = count()
        self._tasks = {}

    def run(self, work):
        """Run a coroutine to its end, or raise the first exception that nobody handled."""
        asyncio._set_running_loop(self)
        try:
            main = self.create_task(work)
            while not main.done() and not self.failure:
                self._step()
            if failure := self.failure:
                raise failure
            return main.result()
        finally:
            self._unwind()
            asyncio._set_running_loop(None)

    def fail(self, error):
        self.failure = self.failure or error

    def _step(self):
        if self.ready:
            handle = self.ready.popleft()
        elif self._timers:
            when, _, handle = heapq.heappop(self._timers)
            if when > self.now:
                self.now = when
        else:
            raise RuntimeError("Everything waits, and nothing is due")
        if handle.callback is None:
            return
        process = handle.context.get(PROCESS)
        if process and process.paused:
            process.held.append(handle)
            return
        self.steps += 1
        self.now += 1e-6  # so that waiting for the next millisecond by spinning comes to an end
        try:
            handle.context.run(handle.callback, *handle.arguments)
        except (Exception, asyncio.CancelledError) as error:
            self.fail(error)
        if process and process.after_step:
            process.after_step()

    def _unwind(self):
        """End every task now, or the garbage collector would do it in the midst of another run."""
        self.over = True
        for process in self.processes:
            process.dead, process.after_step = False, None
            process.resume()
        while self._tasks:
            for task in list(self._tasks):
                task.cancel()
            while self.ready:
                self._step()

    def time(self):
        return self.now

    def call_soon(self, callback, *arguments, context=None):
        self.ready.append(handle := _Handle(self.now, callback, arguments, context))
        return handle

    def call_later(self, delay, callback, *arguments, context=None):
        return self.call_at(self.now + delay, callback, *arguments, context=context)

    def call_at(self, when, callback, *arguments, context=None):
        handle = _Handle(when, callback, arguments, context)
        heapq.heappush(self._timers, (when, next(self._order), handle))
        return handle

    def create_future(self):
        return asyncio.Future(loop=self)

    def create_task(self, coroutine, *, name=None, context=None):
        task = asyncio.Task(coroutine, loop=self, name=name, context=context)
        self._tasks[task] = None
        task.add_done_callback(self._tasks.pop, context=self.outside)
        return task

    def call_exception_handler(self, context):
        """The collector reports forgotten futures, at times that no seed determines."""

    def get_debug(self):
        return False

    def is_running(self):
        return True

    def is_closed(self):
        return False
