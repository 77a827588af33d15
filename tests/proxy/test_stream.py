import asyncio
from unittest.mock import Mock

import pytest

from egressguard.protocols.http import WRITTEN
from egressguard.proxy.wire.stream import Stream


class Fed:
    """A stream whose pieces go to a writer that waits at b"slow" and fails at b"bad"."""

    def __init__(self):
        self.stream, self.written, self.release = Stream(Mock()), [], asyncio.Event()
        self.task = asyncio.Task(self.stream.feed_to(self.write), loop=asyncio.get_running_loop(), eager_start=True)

    def write(self, data):
        if data == b"bad at once":
            raise ValueError("refused")
        if data in (b"slow", b"bad", b"late"):
            return self.write_in_a_task(data)
        self.written.append(data)
        return WRITTEN

    async def write_in_a_task(self, data):
        if data == b"bad":
            raise ValueError("refused")
        if data == b"slow":
            await self.release.wait()
        self.written.append(data)

    def receive(self, *pieces):
        for piece in pieces:
            self.stream.received(piece)


def test_no_piece_overtakes_one_that_waits():
    async def check():
        fed = Fed()
        fed.receive(b"first", b"slow", b"next")
        assert fed.written == [b"first"]
        fed.stream.ended(b" last")
        fed.release.set()
        await fed.task
        assert fed.written == [b"first", b"slow", b"next last"]

    asyncio.run(check())


@pytest.mark.parametrize("bad", [b"bad", b"bad at once"])
def test_nothing_follows_a_piece_that_fails(bad):
    async def check():
        fed = Fed()
        fed.receive(bad, b"next")
        with pytest.raises(ValueError, match="refused"):
            await fed.task
        assert fed.written == []

    asyncio.run(check())


@pytest.mark.parametrize("pieces", [[], [b"slow"]])
def test_nothing_is_written_once_the_exchange_is_interrupted(pieces):
    async def check():
        fed = Fed()
        fed.receive(*pieces)
        fed.task.cancel()
        fed.receive(b"late")
        await asyncio.wait([fed.task])
        fed.release.set()
        await asyncio.sleep(0)
        assert (fed.written, asyncio.all_tasks()) == ([], {asyncio.current_task()})

    asyncio.run(check())
