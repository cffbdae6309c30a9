// Unsaved text is kept for as long as its tab lives, so that leaving the editor loses nothing.

import { useEffect, useState } from "preact/hooks";

import { Refusal, get, put, session } from "../api";
import { useLoad } from "../load";
import type { Draft, Saved } from "../types";

/** An edit, and the file as it was when the edit began. A new file's version is empty. */
interface Edit {
  text: string;
  base: Draft;
}

export interface Editing {
  text?: string;
  error?: Error;
  unsaved: boolean;
  /** The file as someone else has left it, if that clashes with the edit. */
  theirs?: Draft;
  change: (text: string) => void;
  save: () => Promise<void>;
  /** Settles a clash, or with "theirs" just drops the edit. */
  keep: (whose: "mine" | "theirs") => void;
}

// A file that is changed and soon changed back makes no new deployment.
const lookEvery = 2000;

const keyOf = (file: string): string => `draft ${session().workspace} ${file}`;

const isUnsaved = (edit?: Edit): boolean => edit !== undefined && (edit.text !== edit.base.text || edit.base.version === "");

function recall(file: string): Edit | undefined {
  return (JSON.parse(sessionStorage.getItem(keyOf(file)) ?? "null") as Edit | null) ?? undefined;
}

function remember(file: string, edit?: Edit): void {
  try {
    if (isUnsaved(edit)) sessionStorage.setItem(keyOf(file), JSON.stringify(edit));
    else sessionStorage.removeItem(keyOf(file));
  } catch {
    // The storage is full. The text is still in the editor.
  }
}

const absent = (file: string): Draft => ({ file, text: "", version: "" });

export function beginFile(file: string, text: string): void {
  remember(file, { text, base: absent(file) });
}

function useLeavingGuard(guarded: boolean): void {
  useEffect(() => {
    const stop = new AbortController();
    if (guarded) addEventListener("beforeunload", (event) => { event.preventDefault(); }, stop);
    return () => {
      stop.abort();
    };
  }, [guarded]);
}

export function useDraft(file: string): Editing {
  const [edit, setEdit] = useState(() => recall(file));
  const [theirs, setTheirs] = useState<Draft>();
  // Each save asks afresh, so that an answer from before it is never taken for someone else's change.
  const [saves, setSaves] = useState(0);
  const [saving, setSaving] = useState(false);
  const open = (signal?: AbortSignal): Promise<Draft> =>
    get<Draft>("/drafts", { file }, signal).catch((error: unknown) => {
      if (edit && error instanceof Refusal && error.status === 404) return absent(file);
      throw error;
    });
  const isNew = edit?.base.version === "";
  const stored = useLoad(async (signal) => (isNew || saving ? undefined : open(signal)), [file, isNew, saving, saves, edit === undefined], lookEvery);

  useEffect(() => {
    const found = stored.value;
    if (!found) return;
    const moved = found.version !== edit?.base.version;
    const clashes = moved && isUnsaved(edit) && found.text !== edit?.text;
    setTheirs(clashes ? found : undefined);
    if (moved && !clashes) setEdit({ text: found.version === "" ? (edit?.text ?? "") : found.text, base: found });
  }, [stored.value]);
  useEffect(() => {
    remember(file, edit);
  }, [edit]);
  useLeavingGuard(isUnsaved(edit));

  return {
    text: edit?.text,
    error: edit ? undefined : stored.error,
    unsaved: isUnsaved(edit),
    theirs,
    change(text) {
      setEdit((last) => last && { ...last, text });
    },
    async save() {
      if (!edit || !isUnsaved(edit)) return;
      setSaving(true);
      try {
        const { version } = await put<Saved>("/drafts", { file, text: edit.text, version: edit.base.version });
        setEdit((last) => last && { ...last, base: { file, text: edit.text, version } });
      } catch (error) {
        if (error instanceof Refusal && error.status === 412) setTheirs(await open());
        throw error;
      } finally {
        setSaving(false);
        setSaves((count) => count + 1);
      }
    },
    keep(whose) {
      setEdit((last) => last && { text: whose === "mine" ? last.text : (theirs ?? last.base).text, base: theirs ?? last.base });
      setTheirs(undefined);
    },
  };
}
