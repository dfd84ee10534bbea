"""A TCP proxy on loopback that cuts, black-holes, delays and narrows a link."""

import asyncio
import collections
import socket
import struct
import threading

_PACKET = 1400


class _Side(asyncio.Protocol):
    """One socket of a connection, and what it has received that has not yet crossed to the other."""

    def __init__(self, proxy, direction):
        self.proxy = proxy
        self.direction = direction
        self.transport = self.other = self.timer = None
        self.queue = collections.deque()
        # When each direction is free for the next packet, and when TCP's handshake is over.
        self.free_at = proxy.free_at if proxy.is_shared else collections.Counter()
        self.open_at = proxy.loop.time() + 2 * proxy.one_way * (proxy.is_shared and direction == "up")
        self.lost = self.ended = False

    def connection_made(self, transport):
        self.transport = transport
        self.proxy.sides.add(self)
        if self.direction == "up":
            self.proxy.dials += 1
            if self.proxy.is_cut:
                self.reset()
            elif not self.proxy.held:  # otherwise its first packet was dropped, and it is never served
                self.dialling = self.proxy.loop.create_task(self._dial())

    async def _dial(self):
        while self.proxy.waits_for_client and not self.queue and not self.lost:
            await asyncio.sleep(0.01)
        far = _Side(self.proxy, "down")
        far.other = self
        try:
            await self.proxy.loop.create_connection(lambda: far, "127.0.0.1", self.proxy.target)
        except OSError:
            self.reset()
        else:
            self.other = far
            self.flush()

    def data_received(self, data):
        proxy = self.proxy
        proxy.carried[self.direction] += len(data)
        step = _PACKET if proxy.bytes_a_second else len(data)
        for packet in (data[start : start + step] for start in range(0, len(data), step)):
            sent = max(self.free_at[self.direction], proxy.loop.time())
            sent += len(packet) / proxy.bytes_a_second if proxy.bytes_a_second else 0
            self.free_at[self.direction] = sent
            self.queue.append((max(sent, self.open_at) + proxy.one_way, packet))
        self.flush()

    def connection_lost(self, error):
        self.lost = True
        if error:
            self.queue.clear()  # a sender that has reset the connection retransmits nothing
        self.flush()

    def flush(self):
        if self.direction in self.proxy.held or not self.other:
            return
        while self.queue and self.queue[0][0] <= self.proxy.loop.time():
            packet = self.queue.popleft()[1]
            if not self.ended and not self.other.transport.is_closing():
                self.other.transport.write(packet)
        if self.timer:
            self.timer.cancel()
        if self.queue:
            self.timer = self.proxy.loop.call_at(self.queue[0][0], self.flush)
        elif self.lost:
            self.other.transport.close()
            self.proxy.sides.discard(self)

    def reset(self):
        self.queue.clear()
        self.proxy.sides.discard(self)
        if not self.transport.is_closing():
            raw = self.transport.get_extra_info("socket")
            raw.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            self.transport.abort()


class Proxy:
    """ "up" is towards the host."""

    def __init__(self, target):
        self.target = target
        self.sides = set()
        self.is_cut = False
        # As one that shares a port between SSH and HTTPS, and tells them apart by the first bytes.
        self.waits_for_client = False
        self.held = set()
        self.one_way = self.bytes_a_second = self.dials = 0
        self.is_shared, self.free_at = False, collections.Counter()
        self.carried = collections.Counter()
        self.loop = asyncio.new_event_loop()
        self._server = self.loop.run_until_complete(
            self.loop.create_server(lambda: _Side(self, "up"), "127.0.0.1", 0)
        )
        self.port = self._server.sockets[0].getsockname()[1]
        self._thread = threading.Thread(target=self.loop.run_forever, daemon=True)
        self._thread.start()

    def cut(self):
        """Resets every connection, and each new one."""
        self._change(is_cut=True)

    def black_hole(self, *directions):
        """Lets nothing through, and tells nobody. What was held arrives late if the link is restored."""
        self._change(held=set(directions or ("up", "down")))

    def half_close(self, direction):
        """Ends each connection's one direction with a FIN, and leaves the other open."""

        def close():
            for side in [each for each in self.sides if each.direction == direction and each.other]:
                side.ended = True
                side.other.transport.write_eof()

        self.loop.call_soon_threadsafe(close)

    def restore(self):
        self._change(is_cut=False, held=set())

    def shape(self, round_trip=0.0, bits_a_second=0, shared=False):
        """Behind a buffer with no limit, as on the worst of real links.

        With `shared` all connections have the one rate, and each new one first spends a round trip.
        """
        self._change(one_way=round_trip / 2, bytes_a_second=bits_a_second / 8, is_shared=shared)

    def close(self):
        self.cut()
        self.loop.call_soon_threadsafe(self._server.close)
        self.loop.call_soon_threadsafe(self.loop.stop)
        self._thread.join()
        self.loop.close()

    def _change(self, **settings):
        async def change():
            vars(self).update(settings)
            for side in list(self.sides):
                side.reset() if self.is_cut else side.flush()

        asyncio.run_coroutine_threadsafe(change(), self.loop).result()
