"""A made-up shop's API on loopback. It prints its URL, and stops when its input closes.

GET /orders?after=ID and GET /customers?after=REVISION give a page of what is newer.
POST /next-day adds a day of orders, a new customer, and a customer who has moved.
"""

import json
import sys
import threading
from datetime import date, timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer
from typing import Any
from urllib.parse import parse_qs, urlparse

PAGE_SIZE = 100
ORDERS_A_DAY = 120
COUNTRIES = ["Chile", "Ghana", "Japan"]

Row = dict[str, Any]


class Shop:
    def __init__(self) -> None:
        self.days = 0
        self.orders: list[Row] = []
        self.customers: dict[int, Row] = {}
        self.revision = 0
        for customer in range(1, 13):
            self.settle(customer, COUNTRIES[customer % len(COUNTRIES)])
        self.sell()
        self.sell()

    def settle(self, customer: int, country: str) -> None:
        self.revision += 1
        self.customers[customer] = {"id": customer, "country": country, "revision": self.revision}

    def sell(self) -> None:
        day = date(2026, 3, 1) + timedelta(days=self.days)
        self.days += 1
        for _ in range(ORDERS_A_DAY):
            number = len(self.orders) + 1
            self.orders.append(
                {
                    "id": number,
                    "customer_id": 1 + number % len(self.customers),
                    "day": day.isoformat(),
                    "cents": 500 + number * 37 % 2000,
                }
            )

    def next_day(self) -> None:
        self.settle(len(self.customers) + 1, "Norway")
        self.settle(self.days, "Norway")
        self.sell()


shop = Shop()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        url = urlparse(self.path)
        after = int(parse_qs(url.query).get("after", ["0"])[0])
        if url.path == "/orders":
            self.answer(shop.orders[after : after + PAGE_SIZE])
        elif url.path == "/customers":
            changed = [row for row in shop.customers.values() if row["revision"] > after]
            self.answer(sorted(changed, key=lambda row: row["revision"])[:PAGE_SIZE])
        else:
            self.send_error(404)

    def do_POST(self) -> None:
        if self.path != "/next-day":
            self.send_error(404)
            return
        shop.next_day()
        self.answer([])

    def answer(self, rows: list[Row]) -> None:
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(rows).encode())

    def log_message(self, format: str, *args: Any) -> None:
        pass


if __name__ == "__main__":
    server = HTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    print(f"http://127.0.0.1:{server.server_port}", flush=True)
    sys.stdin.read()
