import { autocompletion, closeBrackets } from "@codemirror/autocomplete";
import { defaultKeymap, history, historyKeymap, indentWithTab } from "@codemirror/commands";
import { javascript } from "@codemirror/lang-javascript";
import { python } from "@codemirror/lang-python";
import { PostgreSQL, sql } from "@codemirror/lang-sql";
import { HighlightStyle, StreamLanguage, bracketMatching, indentOnInput, indentUnit, syntaxHighlighting } from "@codemirror/language";
import { shell } from "@codemirror/legacy-modes/mode/shell";
import { lintGutter, lintKeymap, setDiagnostics } from "@codemirror/lint";
import { highlightSelectionMatches, searchKeymap } from "@codemirror/search";
import type { Extension, Line, Transaction } from "@codemirror/state";
import { EditorView, drawSelection, highlightActiveLine, highlightActiveLineGutter, keymap, lineNumbers } from "@codemirror/view";
import { tags } from "@lezer/highlight";

import type { Problem } from "../types";

export interface Options {
  /** Its suffix tells the language. */
  file: string;
  text: string;
  onChange: (text: string) => void;
  /** By key, such as Mod-s. */
  shortcuts: Record<string, () => void>;
}

export interface Editor {
  setText: (text: string) => void;
  mark: (problems: Problem[]) => void;
  goTo: (line: number) => void;
  destroy: () => void;
}

// The colours are in the style sheet, with the themes.
const highlighting = HighlightStyle.define([
  { tag: [tags.keyword, tags.operatorKeyword, tags.bool, tags.null], class: "code-keyword" },
  { tag: [tags.string, tags.regexp], class: "code-string" },
  { tag: tags.number, class: "code-number" },
  { tag: tags.comment, class: "code-comment" },
  { tag: [tags.typeName, tags.standard(tags.name), tags.function(tags.variableName), tags.function(tags.propertyName)], class: "code-name" },
]);

// Left to type over a selection itself, Chromium adds inline styles, which the page's policy forbids.
const typingOverSelection = EditorView.domEventHandlers({
  beforeinput({ inputType, data }, view) {
    const { from, to } = view.state.selection.main;
    if (inputType !== "insertText" || data === null || from === to) return false;
    const insert = (): Transaction => view.state.update(view.state.replaceSelection(data), { userEvent: "input.type", scrollIntoView: true });
    if (!view.state.facet(EditorView.inputHandler).some((handle) => handle(view, from, to, data, insert))) view.dispatch(insert());
    return true;
  },
});

function languageOf(file: string): Extension {
  if (file.endsWith(".py")) return [python(), indentUnit.of("    ")];
  if (file.endsWith(".ts")) return javascript({ typescript: true });
  return file.endsWith(".sh") ? StreamLanguage.define(shell) : sql({ dialect: PostgreSQL, upperCaseKeywords: true });
}

export function mount(parent: HTMLElement, { file, text, onChange, shortcuts }: Options): Editor {
  const view = new EditorView({
    parent,
    doc: text,
    extensions: [
      EditorView.cspNonce.of(document.querySelector<HTMLElement>("link[nonce]")?.nonce ?? ""),
      EditorView.contentAttributes.of({ "aria-label": `The text of ${file}. To leave with Tab, press Escape first.` }),
      EditorView.updateListener.of((update) => {
        if (update.docChanged) onChange(update.state.doc.toString());
      }),
      keymap.of([
        ...Object.entries(shortcuts).map(([key, act]) => ({
          key,
          run: () => {
            act();
            return true;
          },
        })),
        ...defaultKeymap, ...historyKeymap, ...searchKeymap, ...lintKeymap, indentWithTab,
      ]),
      [lintGutter(), lineNumbers(), history(), drawSelection(), highlightActiveLine(), highlightActiveLineGutter(), highlightSelectionMatches()],
      // Suggestions wait for Ctrl-Space, or else Enter would finish a word in place of the line.
      [indentOnInput(), bracketMatching(), closeBrackets(), autocompletion({ activateOnTyping: false })],
      [languageOf(file), syntaxHighlighting(highlighting), typingOverSelection],
    ],
  });
  const lineAt = (line: number): Line => view.state.doc.line(Math.min(Math.max(line, 1), view.state.doc.lines));
  return {
    setText(next) {
      if (next !== view.state.doc.toString()) view.dispatch({ changes: { from: 0, to: view.state.doc.length, insert: next } });
    },
    mark(problems) {
      const diagnostics = problems.map(({ line, severity, message, fix }) => ({
        from: lineAt(line).from, to: lineAt(line).to, severity, message: fix ? `${message}\nFix: ${fix}` : message,
      }));
      view.dispatch(setDiagnostics(view.state, diagnostics));
    },
    goTo(line) {
      view.dispatch({ selection: { anchor: lineAt(line).from }, scrollIntoView: true });
      view.focus();
    },
    destroy() {
      view.destroy();
    },
  };
}
