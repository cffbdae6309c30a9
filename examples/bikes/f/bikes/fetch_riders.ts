// pipeline
// on schedule

import * as wmill from "windmill-client";

export async function main(): Promise<{ changed: boolean }> {
  const riders = await wmill.loadS3File("s3://exports/riders.csv");
  if (riders === undefined) throw new Error("the export has no riders.csv");

  const digest = Bun.hash(riders).toString();
  if (digest === (await wmill.getState())) return { changed: false };

  await wmill.writeS3File("s3:///riders.csv", new Blob([riders.slice()]));
  await wmill.setState(digest);
  return { changed: true };
}
