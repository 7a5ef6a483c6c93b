"""Work that waits for other processes, without holding up the service's one thread."""

from collections.abc import Callable, Generator
from typing import Any

from spcam.pipeline.messages import Failure

type Task[Result] = Generator[None, None, Result]  # yields whenever it has to wait
type Done = Callable[[Any, Failure | None], None]


class Tasks:
    def __init__(self) -> None:
        self._waiting: list[tuple[Task[Any], Done]] = []

    def __len__(self) -> int:
        return len(self._waiting)

    def start(self, task: Task[Any], done: Done) -> None:
        """Run it until it has to wait. `done` will be given its result or its failure."""
        try:
            next(task)
        except StopIteration as end:
            done(end.value, None)
        except Exception as error:  # no request may take the service down
            done(None, Failure.of(error))
        else:
            self._waiting.append((task, done))

    def advance(self) -> None:
        waiting, self._waiting = self._waiting, []
        for task, done in waiting:
            self.start(task, done)
