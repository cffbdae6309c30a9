import type { VNode } from "preact";

const ring = "M8 1.75a6.25 6.25 0 1 0 0 12.5a6.25 6.25 0 1 0 0-12.5";

const shapes = {
  check: `${ring}M5.3 8.2l1.9 1.9l3.6-4`,
  cross: "M5.4 1.75h5.2l3.65 3.65v5.2l-3.65 3.65H5.4L1.75 10.6V5.4zM6 6l4 4M10 6l-4 4",
  clock: `${ring}M8 4.6V8l2.3 1.5`,
  spinner: "M8 1.75A6.25 6.25 0 1 1 1.75 8",
  warning: "M8 2l6.5 11.5h-13zM8 6.5v3.2M8 11.6v.1",
  skip: "M3.5 3.5l6 4.5l-6 4.5zM12.5 3.5v9",
  ban: `${ring}M3.6 3.6l8.8 8.8`,
  ring,
  pause: "M5.5 3.5v9M10.5 3.5v9",
  retry: "M13.2 9.5a5.4 5.4 0 1 1-1.3-5.2l1.6 1.6M13.6 2.4v3.6H10",
  play: "M4.5 2.8l8.5 5.2l-8.5 5.2z",
  plus: "M8 3v10M3 8h10",
  minus: "M3 8h10",
  close: "M4 4l8 8M12 4l-8 8",
  fit: "M2.5 6V2.5H6M10 2.5h3.5V6M13.5 10v3.5H10M6 13.5H2.5V10",
  focus: "M8 4a4 4 0 1 0 0 8a4 4 0 1 0 0-8M8 1v3M8 12v3M1 8h3M12 8h3",
  table: "M2 3h12v10H2zM2 6.5h12M6.2 6.5V13",
  file: "M3.5 1.75h5.5l3.5 3.5v9h-9zM9 1.75v3.5h3.5",
  bolt: "M9 1.5L3.5 9H8l-1 5.5L12.5 7H8z",
  upload: "M8 10.5V2.5M4.8 5.5L8 2.3l3.2 3.2M2.5 10.5v3h11v-3",
  download: "M8 2.5v8M4.8 7.5L8 10.7l3.2-3.2M2.5 10.5v3h11v-3",
  edit: "M2.5 13.5l.7-3.2l7.8-7.8l2.5 2.5l-7.8 7.8z",
  book: "M3 13V3.5A1.5 1.5 0 0 1 4.5 2H13v9.5H4.5a1.5 1.5 0 0 0 0 3H13",
  theme: `${ring}M8 1.75v12.5M8 5h5M8 8h6M8 11h5`,
  timeline: "M2 3.5h6M5 8h6M8 12.5h6",
};

export type IconName = keyof typeof shapes;

export const Icon = ({ name }: { name: IconName }): VNode => (
  <svg class={`icon icon-${name}`} viewBox="0 0 16 16" aria-hidden="true">
    <path d={shapes[name]} />
  </svg>
);
