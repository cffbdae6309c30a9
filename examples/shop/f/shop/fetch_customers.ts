// pipeline
// on schedule
// retry 3 2s

import * as wmill from "windmill-client";

interface Customer {
  id: number;
  country: string;
  revision: number;
}

export async function main(): Promise<{ fetched: number }> {
  const api = await wmill.getVariable("f/shop/api_url");
  let revision = ((await wmill.getState()) as number | undefined) ?? 0;
  let fetched = 0;
  for (;;) {
    const response = await fetch(`${api}/customers?after=${String(revision)}`);
    if (!response.ok) throw new Error(`the shop answered ${response.statusText}`);
    const page = (await response.json()) as Customer[];
    if (page.length === 0) return { fetched };

    await wmill.writeS3File("s3:///shop/customers.jsonl", page.map((customer) => JSON.stringify(customer)).join("\n"));
    revision = Math.max(...page.map((customer) => customer.revision));
    await wmill.setState(revision);
    fetched += page.length;
  }
}
