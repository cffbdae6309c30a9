// Pan and zoom move one transform, and never render the graph again.

import type { Box } from "./layout";

const scales = { least: 0.04, most: 2, readable: 0.7 };
const margin = 28;
/** A press that moves less than this is a click. */
const slack = 4;
const keyStep = 80;

export class Viewport {
  private x = 0;
  private y = 0;
  private scale = 1;
  private readonly pointers = new Map<number, PointerEvent>();
  private travelled = 0;
  /** Set once the user has moved the view, after which it is left alone. */
  moved = false;

  constructor(
    private readonly frame: HTMLElement,
    private readonly layer: HTMLElement,
    signal: AbortSignal,
  ) {
    frame.addEventListener("wheel", this.onWheel, { signal, passive: false });
    frame.addEventListener("pointerdown", this.onPress, { signal });
    frame.addEventListener("click", this.onClick, { signal, capture: true });
    frame.addEventListener("keydown", this.onKey, { signal });
    addEventListener("pointermove", this.onMove, { signal });
    addEventListener("pointerup", this.onRelease, { signal });
    addEventListener("pointercancel", this.onRelease, { signal });
  }

  /** Shows the whole graph. If that would be smaller than least, it shows the graph's start. */
  fit(least = scales.least): void {
    const [{ clientWidth, clientHeight }, { offsetWidth: width, offsetHeight: height }] = [this.frame, this.layer];
    const scale = Math.max(least, Math.min(1, (clientWidth - 2 * margin) / width, (clientHeight - 2 * margin) / height));
    this.set(Math.max(margin, (clientWidth - width * scale) / 2), (clientHeight - height * scale) / 2, scale, false);
  }

  /** Brings a box into view, at a size that can be read. */
  reveal({ x, y, width, height }: Box): void {
    const { clientWidth, clientHeight } = this.frame;
    const [left, top] = [this.x + x * this.scale, this.y + y * this.scale];
    const inView = left >= 0 && top >= 0 && left + width * this.scale <= clientWidth && top + height * this.scale <= clientHeight;
    if (inView && this.scale >= scales.readable / 2) return;
    const scale = Math.max(this.scale, scales.readable);
    this.set(clientWidth / 2 - (x + width / 2) * scale, clientHeight / 2 - (y + height / 2) * scale, scale, this.moved);
  }

  zoom(factor: number, x = this.frame.clientWidth / 2, y = this.frame.clientHeight / 2): void {
    const change = Math.min(scales.most, Math.max(scales.least, this.scale * factor)) / this.scale;
    this.set(x - (x - this.x) * change, y - (y - this.y) * change, this.scale * change);
  }

  private pan(right: number, down: number): void {
    this.set(this.x + right, this.y + down, this.scale);
  }

  private set(x: number, y: number, scale: number, moved = true): void {
    [this.x, this.y, this.scale, this.moved] = [x, y, scale, moved];
    this.layer.style.transform = `translate(${Math.round(x)}px, ${Math.round(y)}px) scale(${scale})`;
  }

  private zoomAt(factor: number, clientX: number, clientY: number): void {
    const { left, top } = this.frame.getBoundingClientRect();
    this.zoom(factor, clientX - left, clientY - top);
  }

  private readonly onWheel = (event: WheelEvent): void => {
    event.preventDefault();
    const unit = event.deltaMode === WheelEvent.DOM_DELTA_PIXEL ? 1 : 20;
    if (Math.abs(event.deltaX) > Math.abs(event.deltaY)) this.pan(-event.deltaX * unit, 0);
    // A pinch on a touchpad comes as small turns with Ctrl held.
    else this.zoomAt(Math.exp(-event.deltaY * unit * (event.ctrlKey ? 0.01 : 0.002)), event.clientX, event.clientY);
  };

  private readonly onPress = (event: PointerEvent): void => {
    if (event.button === 0) this.pointers.set(event.pointerId, event);
    this.travelled = 0;
  };

  private readonly onMove = (event: PointerEvent): void => {
    const last = this.pointers.get(event.pointerId);
    if (!last) return;
    this.pointers.set(event.pointerId, event);
    const other = [...this.pointers.values()].find((pointer) => pointer !== event);
    const apart = (a: PointerEvent, b: PointerEvent): number => Math.hypot(a.clientX - b.clientX, a.clientY - b.clientY);
    this.travelled += apart(event, last);
    if (other) this.zoomAt(apart(event, other) / (apart(last, other) || 1), other.clientX, other.clientY);
    else if (this.travelled > slack) this.pan(event.clientX - last.clientX, event.clientY - last.clientY);
  };

  private readonly onRelease = (event: PointerEvent): void => {
    this.pointers.delete(event.pointerId);
  };

  private readonly onClick = (event: MouseEvent): void => {
    if (this.travelled > slack && event.detail > 0) event.preventDefault();
  };

  private readonly onKey = (event: KeyboardEvent): void => {
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    const way = { ArrowLeft: [1, 0], ArrowRight: [-1, 0], ArrowUp: [0, 1], ArrowDown: [0, -1] }[event.key];
    const factor = { "+": 1.25, "=": 1.25, "-": 0.8 }[event.key];
    if (way) this.pan((way[0] ?? 0) * keyStep, (way[1] ?? 0) * keyStep);
    else if (factor) this.zoom(factor);
    else if (event.key === "0") this.fit();
    else return;
    event.preventDefault();
  };
}
