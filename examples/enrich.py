"""Adds each order's country, from a slow, flaky, rate-limited HTTP service.

Run it with `make enrich`. It starts the service on loopback, and writes `orders.csv`,
`enriched.csv` and `rejects.csv` to `out/`, or to the folder that you name.
"""

import json
import sys
from contextlib import closing
from dataclasses import asdict, dataclass
from functools import partial
from http.client import HTTPConnection
from pathlib import Path

from customer_service import serving
from npipeline import CircuitBreaker, DeadLetter, Failure, PipelineBuilder, PipelineRunner, Retry
from npipeline.connectors.csv import CsvSink, CsvSource


@dataclass(frozen=True)
class Order:
    number: int
    customer: int


class Unavailable(Exception):
    def __init__(self, status: int, retry_after: str | None) -> None:
        super().__init__(f"the service replied {status}")
        self.retry_after = retry_after  # `Retry` waits at least this long.


def fetch_country(port: int, customer: int) -> str:
    with closing(HTTPConnection("127.0.0.1", port, timeout=5)) as connection:
        connection.request("GET", f"/customers/{customer}")
        with connection.getresponse() as reply:
            if reply.status == 404:
                raise LookupError(f"there is no customer {customer}")
            if reply.status != 200:
                raise Unavailable(reply.status, reply.getheader("Retry-After"))
            return str(json.load(reply)["country"])


def enrich(out: Path, port: int) -> None:
    builder, passing = PipelineBuilder(), (Unavailable, OSError)

    # A row that cannot be read is set aside, and reading goes on.
    orders = builder.add_source(CsvSource(out / "orders.csv", Order), on_error=DeadLetter())

    # Each customer is asked for once, 32 at a time, and the orders keep their order.
    pairs = orders.lookup(
        partial(fetch_country, port),
        key="customer",
        cache=1000,
        concurrency=32,
        rate=90,
        breaker=CircuitBreaker(10, reset_after=1, on=passing),
        on_error=[Retry(3, on=passing, then=DeadLetter()), DeadLetter(LookupError, limit=20)],
    )
    rows = pairs.map(lambda pair: {**asdict(pair[0]), "country": pair[1]})
    rows.to(CsvSink(out / "enriched.csv"), "enriched")
    builder.dead_letters.to(CsvSink(out / "rejects.csv", record=Failure), "rejects")

    result = PipelineRunner().run(builder)

    nodes = result.nodes
    print(
        f"Enriched {nodes['enriched'].items_in} orders in {result.duration:.1f} s, with "
        f"{nodes['fetch_country'].retries} retries. {nodes['rejects'].items_in} rejects are in "
        f"{out / 'rejects.csv'}."
    )


def main(out: Path) -> None:
    out.mkdir(parents=True, exist_ok=True)
    lines = [f"{number},{number * 7 % 120}" for number in range(1, 301)]
    lines[41] = "42,unknown"
    (out / "orders.csv").write_text("\n".join(["number,customer", *lines]), encoding="utf-8")
    with serving() as service:
        enrich(out, service.server_port)
        print("The service's replies:", dict(sorted(service.replies.items())))


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "out"))
