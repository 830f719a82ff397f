"""A TCP relay that parses nothing: the floor for a proxy in Python. Arguments: its port, and the upstream's."""

import asyncio
import sys


class End(asyncio.Protocol):
    """One of the two sockets of a relayed connection."""

    other = None

    def connection_made(self, transport):
        self.transport = transport

    def data_received(self, data):
        self.other.transport.write(data)

    def connection_lost(self, error):
        if self.other:
            self.other.transport.close()


class ClientEnd(End):
    def connection_made(self, transport):
        super().connection_made(transport)
        transport.pause_reading()
        self.connecting = asyncio.create_task(self.connect())

    async def connect(self):
        _, self.other = await asyncio.get_running_loop().create_connection(End, "127.0.0.1", int(sys.argv[2]))
        self.other.other = self
        self.transport.resume_reading()


async def main():
    server = await asyncio.get_running_loop().create_server(ClientEnd, "127.0.0.1", int(sys.argv[1]), backlog=2048)
    await server.serve_forever()


asyncio.run(main())
