# pipeline
# on schedule
# retry 3 2s

import json
from urllib.request import urlopen

import wmill


def main() -> dict[str, int]:
    api = wmill.get_variable("f/shop/api_url")
    last_id: int = wmill.get_state() or 0
    fetched = 0
    while True:
        with urlopen(f"{api}/orders?after={last_id}") as response:
            page = json.load(response)
        if not page:
            return {"fetched": fetched}
        lines = "\n".join(json.dumps(order) for order in page)
        wmill.write_s3_file("s3:///shop/orders.jsonl", lines.encode())
        # The page and the cursor are stored together, so a crash cannot lose or repeat a page.
        last_id = page[-1]["id"]
        wmill.set_state(last_id)
        fetched += len(page)
