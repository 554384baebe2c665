"""A server on loopback that answers as a distant one would: after 20 ms, and over one link of 1 Gbit/s."""

import asyncio
import re
import threading
from contextlib import suppress

LATENCY, BYTES_A_SECOND = 0.020, 125e6
_BURST = 1 << 18


class Link:
    """Serves `files` by path, with ranges. It is also as much of S3 as reading needs: a bucket is a first folder."""

    def __init__(self, files):
        self._files, self._free_at, self._loop = files, 0.0, asyncio.new_event_loop()
        server = self._loop.run_until_complete(asyncio.start_server(self._serve, "127.0.0.1", 0, backlog=1024))
        self.url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        threading.Thread(target=self._loop.run_forever, daemon=True).start()

    async def _serve(self, reader, writer):
        with suppress(ConnectionError, asyncio.IncompleteReadError):
            while True:
                request = (await reader.readuntil(b"\r\n\r\n")).decode()
                due = self._loop.time() + LATENCY
                head, body = self._answer(request)
                for start in range(0, len(body) or 1, _BURST):
                    burst = body[start : start + _BURST]
                    due = self._free_at = max(self._free_at, due) + len(burst) / BYTES_A_SECOND
                    await asyncio.sleep(due - self._loop.time())
                    writer.write(burst if start else head + burst)
                    await writer.drain()
        writer.close()

    def _answer(self, request):
        method, path, _ = request.split(" ", 2)
        status, extra = "200 OK", ""
        body = memoryview(self._listing(path) if "list-type" in path else self._files[path[1:]])
        if asked := re.search(r"range: bytes=(\d+)-(\d*)", request, re.IGNORECASE):
            start, stop = int(asked[1]), min(len(body), int(asked[2] or len(body)) + 1)
            status, extra = "206 Partial Content", f"Content-Range: bytes {start}-{stop - 1}/{len(body)}\r\n"
            body = body[start:stop]
        head = f'HTTP/1.1 {status}\r\nContent-Length: {len(body)}\r\nETag: "1"\r\nAccept-Ranges: bytes\r\n{extra}\r\n'
        return head.encode(), body[: len(body) * (method == "GET")]

    def _listing(self, path):
        bucket = re.match(r"/(\w+)", path)[1] + "/"
        entries = "".join(
            f"<Contents><Key>{name.removeprefix(bucket)}</Key><Size>{len(data)}</Size><ETag>1</ETag></Contents>"
            for name, data in self._files.items()
            if name.startswith(bucket)
        )
        return f"<ListBucketResult><IsTruncated>false</IsTruncated>{entries}</ListBucketResult>".encode()
