// The theme is the system's until the user picks the other.

const system = matchMedia("(prefers-color-scheme: dark)");
const systemTheme = (): string => (system.matches ? "dark" : "light");
const current = (): string => localStorage.getItem("theme") ?? systemTheme();

function apply(): void {
  document.documentElement.dataset.theme = current();
  dispatchEvent(new Event("theme"));
}

export function startTheme(): void {
  system.addEventListener("change", apply);
  apply();
}

export function switchTheme(): void {
  const next = current() === "dark" ? "light" : "dark";
  if (next === systemTheme()) localStorage.removeItem("theme");
  else localStorage.setItem("theme", next);
  apply();
}
