"""A slow, flaky, rate-limited HTTP service on loopback, for `enrich.py` to call."""

import json
import threading
import time
from collections import Counter, deque
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

CALLS_A_SECOND = 100
COUNTRIES = ["Norway", "Japan", "Chile", "Kenya"]


class Service(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.replies: Counter[int] = Counter()
        self._asked: Counter[int] = Counter()
        self._recent: deque[float] = deque(maxlen=CALLS_A_SECOND)
        self._lock = threading.Lock()

    def status_for(self, customer: int) -> int:
        with self._lock:
            now = time.monotonic()
            if len(self._recent) == CALLS_A_SECOND and now - self._recent[0] < 1:
                status = 429
            else:
                self._recent.append(now)
                self._asked[customer] += 1
                is_down = customer == 13 or (customer % 5 == 0 and self._asked[customer] == 1)
                status = 404 if customer % 40 == 39 else 503 if is_down else 200
            self.replies[status] += 1
        return status


class Handler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        assert isinstance(self.server, Service)
        customer = int(self.path.rpartition("/")[2])
        status = self.server.status_for(customer)
        time.sleep(0.1)
        self.send_response(status)
        if status == 429:
            self.send_header("Retry-After", "1")
        self.end_headers()
        if status == 200:
            self.wfile.write(json.dumps({"country": COUNTRIES[customer % 4]}).encode())

    def log_message(self, format: str, *args: object) -> None:
        pass


@contextmanager
def serving() -> Iterator[Service]:
    with Service() as service:
        threading.Thread(target=service.serve_forever, daemon=True).start()
        try:
            yield service
        finally:
            service.shutdown()
