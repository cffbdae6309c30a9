import type { ComponentChildren, VNode } from "preact";
import { useLayoutEffect, useRef } from "preact/hooks";

import { may } from "../api";
import { ago, assetName, instant, isTable } from "../format";
import { useClock } from "../load";
import { withQuery, links } from "../router";
import type { Scope } from "../types";
import { Icon, type IconName } from "./icon";

interface ButtonProps {
  icon?: IconName;
  /** The name of a button that shows only its icon. */
  label?: string;
  hint?: string;
  primary?: boolean;
  disabled?: boolean;
  needs?: Scope;
  /** Without it, the button submits its form. */
  onClick?: () => void;
  children?: ComponentChildren;
}

export function Button({ icon, label, hint, primary, disabled, needs, onClick, children }: ButtonProps): VNode {
  const lacks = needs !== undefined && !may(needs);
  return (
    <button
      class={primary ? "button primary" : "button"}
      type={onClick ? "button" : "submit"}
      disabled={lacks || disabled}
      title={lacks ? `Your token lacks the scope ${needs}.` : (hint ?? label)}
      aria-label={label}
      onClick={onClick}
    >
      {icon && <Icon name={icon} />}
      {children}
    </button>
  );
}

export const LinkButton = ({ icon, href, children }: { icon?: IconName; href: string; children: ComponentChildren }): VNode => (
  <a class="button" href={href}>
    {icon && <Icon name={icon} />}
    {children}
  </a>
);

export const Form = ({ layout = "stack", onSubmit, children }: { layout?: string; onSubmit: () => void; children: ComponentChildren }): VNode => (
  <form
    class={layout}
    onSubmit={(event) => {
      event.preventDefault();
      onSubmit();
    }}
  >
    {children}
  </form>
);

interface FieldProps {
  label: string;
  name: string;
  value: string;
  onChange: (value: string) => void;
}

export const Field = ({ label, name, value, onChange, hint, required }: FieldProps & { hint?: string; required?: boolean }): VNode => (
  <label class="field">
    <span>{label}</span>
    <input name={name} value={value} placeholder={hint} required={required} autocomplete="off" spellcheck={false} onInput={(event) => { onChange(event.currentTarget.value); }} />
  </label>
);

export const Choice = ({ label, name, value, onChange, options }: FieldProps & { options: [value: string, text: string][] }): VNode => (
  <label class="field">
    <span>{label}</span>
    <select name={name} value={value} onChange={(event) => { onChange(event.currentTarget.value); }}>
      {options.map(([option, text]) => <option value={option}>{text}</option>)}
    </select>
  </label>
);

export const Tick = ({ label, checked, onChange }: { label: string; checked: boolean; onChange: (checked: boolean) => void }): VNode => (
  <label class="tick">
    <input type="checkbox" checked={checked} onChange={(event) => { onChange(event.currentTarget.checked); }} />
    {label}
  </label>
);

/** Tabs are links, so that each has an address. */
export const Tabs = ({ tabs, chosen }: { tabs: string[]; chosen: string }): VNode => (
  <nav class="tabs" aria-label="Sections">
    {tabs.map((tab) => <a href={withQuery({ tab })} aria-current={tab === chosen ? "page" : undefined}>{tab.charAt(0).toUpperCase() + tab.slice(1)}</a>)}
  </nav>
);

export function Dialog({ title, onClose, children }: { title: string; onClose: () => void; children: ComponentChildren }): VNode {
  const dialog = useRef<HTMLDialogElement>(null);
  useLayoutEffect(() => {
    dialog.current?.showModal();
    dialog.current?.querySelector<HTMLElement>("form :is(input, select, button)")?.focus();
  }, []);
  return (
    <dialog ref={dialog} aria-label={title} onClose={onClose}>
      <header class="row spread">
        <h2>{title}</h2>
        <Button icon="close" label="Close" onClick={() => dialog.current?.close()} />
      </header>
      {children}
    </dialog>
  );
}

export function When({ time }: { time?: string | null }): VNode | null {
  useClock(20_000);
  return time ? <time dateTime={time} title={instant(time)}>{ago(time)}</time> : null;
}

export const AssetLink = ({ uri }: { uri: string }): VNode => (
  <a class="with-icon" href={links.asset(uri)} title={uri}>
    <Icon name={isTable(uri) ? "table" : "file"} />
    {assetName(uri)}
  </a>
);

/** Names and values. One with no value is left out. */
export const Facts = ({ facts }: { facts: [string, ComponentChildren][] }): VNode => (
  <dl class="facts">
    {facts.filter(([, value]) => (Array.isArray(value) ? value.length > 0 : Boolean(value))).map(([name, value]) => (
      <div>
        <dt>{name}</dt>
        <dd>{value}</dd>
      </div>
    ))}
  </dl>
);
