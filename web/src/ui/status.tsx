import type { VNode } from "preact";

import { Icon, type IconName } from "./icon";

export type Tone = "good" | "bad" | "warn" | "busy" | "quiet";

const looks: [Tone, IconName, string[]][] = [
  ["good", "check", ["succeeded", "fresh", "made", "passed", "ready", "listening"]],
  ["bad", "cross", ["failed", "failing", "refused", "error"]],
  ["bad", "ban", ["blocked", "held", "needs_resync", "removed", "unserved"]],
  ["warn", "warning", ["stale", "warned", "warning", "full"]],
  ["warn", "retry", ["retrying"]],
  ["busy", "spinner", ["running", "connecting"]],
  ["busy", "clock", ["queued", "waiting"]],
  ["quiet", "skip", ["skipped"]],
  ["quiet", "ban", ["cancelled", "disabled", "stopped"]],
  ["quiet", "pause", ["paused", "pausing", "draining"]],
  ["quiet", "book", ["library"]],
];

export function lookOf(state: string): { tone: Tone; icon: IconName } {
  const [tone, icon] = looks.find(([, , states]) => states.includes(state)) ?? ["quiet", "ring"];
  return { tone, icon };
}

/** A state has a shape and a word, so that colour is never all. */
export function Status({ state, label }: { state: string; label?: string }): VNode {
  const { tone, icon } = lookOf(state);
  return (
    <span class={`status ${tone}`}>
      <Icon name={icon} />
      {label ?? state.replace("_", " ")}
    </span>
  );
}
