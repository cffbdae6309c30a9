// Makes every write to the log finish before it returns. Bun's own streams hold text
// back when the pipe is full, which reorders it against console.log and loses it at exit.

import { writeSync } from "node:fs";

/** Replaces process.stdout and process.stderr. Each is built only if the script uses it. */
export function unbufferStreams(): void {
  for (const [name, descriptor] of Object.entries({ stdout: 1, stderr: 2 })) {
    let stream: unknown;
    Object.defineProperty(process, name, {
      configurable: true,
      get: () => (stream ??= blockingStream(descriptor)),
      set: (replacement: unknown) => (stream = replacement),
    });
  }
}

function blockingStream(descriptor: number): unknown {
  const { Writable } = process.getBuiltinModule("node:stream");
  const stream = new Writable({
    write(chunk: Uint8Array, _encoding, done) {
      writeAll(descriptor, chunk);
      done();
    },
  });
  return Object.assign(stream, { fd: descriptor, isTTY: false });
}

function writeAll(descriptor: number, bytes: Uint8Array): void {
  for (let written = 0; written < bytes.length; ) {
    try {
      written += writeSync(descriptor, bytes, written);
    } catch (error) {
      // A child process shares the pipe, and may have made it non-blocking.
      if ((error as NodeJS.ErrnoException).code !== "EAGAIN") {
        throw error;
      }
      Bun.sleepSync(1);
    }
  }
}
