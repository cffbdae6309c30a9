// Package browser drives headless Chromium as a user would: with the mouse and the keyboard, by what is on the screen.
package browser

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	cdpbrowser "github.com/chromedp/cdproto/browser"
	"github.com/chromedp/cdproto/input"
	"github.com/chromedp/cdproto/page"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
)

// waitTimeout is long, because it only bounds a test that is already failing.
const waitTimeout = time.Minute

// Reporter is the part of a test that a tab needs.
type Reporter interface {
	Helper()
	Fatalf(format string, args ...any)
}

// Tab is a browser with one page.
type Tab struct {
	ctx  context.Context
	stop func()
	t    Reporter

	mu     sync.Mutex
	errors []string
}

// Start launches a browser that can reach nothing but loopback, and that accepts every dialog.
func Start(t Reporter) *Tab {
	t.Helper()
	options := append(slices.Clone(chromedp.DefaultExecAllocatorOptions[:]), chromedp.DisableGPU, chromedp.StartTimeout(waitTimeout),
		chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"))
	allocator, release := chromedp.NewExecAllocator(context.Background(), options...)
	ctx, cancel := chromedp.NewContext(allocator)
	b := &Tab{ctx: ctx, t: t, stop: func() { cancel(); release() }}
	if err := chromedp.Do(ctx); err != nil {
		b.stop()
		t.Fatalf("start Chromium, which `make servers` installs: %v", err)
	}
	messages, dialogs := chromedp.Console(ctx), chromedp.Events(ctx, page.JavascriptDialogOpening)
	go func() {
		for message, err := range messages {
			if err == nil && (message.Type == chromedp.ConsoleError || message.Type == chromedp.ConsoleException) {
				b.mu.Lock()
				b.errors = append(b.errors, message.Text+" "+message.URL)
				b.mu.Unlock()
			}
		}
	}()
	go func() {
		for range dialogs {
			_, _ = chromedp.Call(ctx, page.HandleJavaScriptDialog, page.HandleJavaScriptDialogParams{Accept: true}) // If it fails, the page hangs and the test says so.
		}
	}()
	b.Resize(1440, 900)
	return b
}

// Close ends the browser, and returns the errors in its console that hold none of the expected texts.
func (b *Tab) Close(expected ...string) []string {
	b.stop()
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.DeleteFunc(b.errors, func(text string) bool {
		return slices.ContainsFunc(expected, func(part string) bool { return strings.Contains(text, part) })
	})
}

func (b *Tab) check(what string, err error) {
	b.t.Helper()
	if err != nil {
		b.t.Fatalf("%s: %v", what, err)
	}
}

func (b *Tab) do(steps ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	ctx, cancel := context.WithTimeout(b.ctx, waitTimeout)
	defer cancel()
	b.check("browser", chromedp.Do(ctx, steps...))
}

// Open loads an address afresh.
func (b *Tab) Open(url string) { b.t.Helper(); b.do(chromedp.Navigate(url)) }

// Resize sets the size of the page.
func (b *Tab) Resize(width, height int64) {
	b.t.Helper()
	b.do(chromedp.EmulateViewport(width, height))
}

// Eval gives the value of an expression, as text.
func (b *Tab) Eval(expression string) string {
	b.t.Helper()
	value, err := b.eval(expression)
	b.check("evaluate "+expression, err)
	return value
}

func (b *Tab) eval(expression string) (string, error) {
	ctx, cancel := context.WithTimeout(b.ctx, waitTimeout)
	defer cancel()
	return chromedp.Run(ctx, chromedp.Evaluate[string]("Promise.resolve("+expression+").then(String)", chromedp.EvalAwaitPromise))
}

// Until waits for an expression to be neither false nor undefined, and gives its value.
func (b *Tab) Until(expression string) string {
	b.t.Helper()
	for deadline := time.Now().Add(waitTimeout); ; time.Sleep(20 * time.Millisecond) {
		value, err := b.eval(expression)
		if err == nil && value != "false" && value != "undefined" {
			return value
		}
		if time.Now().After(deadline) {
			b.t.Fatalf("gave up waiting for %s (%v) at %s", expression, err, b.Eval(`location.href + "\n" + document.body.innerText.slice(0, 3000)`))
		}
	}
}

func find(selector, text string) string {
	wanted, _ := json.Marshal([]string{selector, text}) // Strings always encode.
	return fmt.Sprintf(`(([selector, text]) => [...document.querySelectorAll(selector)].find((e) => e.checkVisibility() && (e.textContent + (e.value ?? "")).includes(text)))(%s)`, wanted)
}

// See waits until, for each text, an element that matches the selector holds it.
func (b *Tab) See(selector string, texts ...string) {
	b.t.Helper()
	for _, text := range append(texts, "") {
		b.Until(find(selector, text))
	}
}

// SeeNo waits until no element that matches the selector holds the text.
func (b *Tab) SeeNo(selector, text string) { b.t.Helper(); b.Until("!" + find(selector, text)) }

// Click presses the mouse on an element with the text, once it is enabled, at rest, and covered by nothing.
func (b *Tab) Click(selector, text string) {
	b.t.Helper()
	var x, y float64
	middle := b.Until(`(async (e) => {
		e?.scrollIntoView({block: "nearest", inline: "nearest"});
		const middle = (r = e?.getBoundingClientRect()) => r && (r.x + r.width / 2) + " " + (r.y + r.height / 2), before = middle();
		await new Promise((resolve) => requestAnimationFrame(() => requestAnimationFrame(resolve)));
		return e && !e.disabled && before === middle() && e.contains(document.elementFromPoint(...before.split(" "))) && before;
	})(` + find(selector, text) + ")")
	_, err := fmt.Sscan(middle, &x, &y)
	b.check("find "+selector, err)
	b.do(chromedp.MouseClickXY(x, y))
}

// Drag moves the mouse with its button held.
func (b *Tab) Drag(fromX, fromY, toX, toY float64) {
	b.t.Helper()
	b.do(chromedp.DragAndDropXY(fromX, fromY, toX, toY))
}

// Press types keys into whatever has the focus.
func (b *Tab) Press(keys string, modifiers ...kb.Modifier) {
	b.t.Helper()
	b.do(chromedp.KeyEvent(keys, chromedp.KeyModifiers(modifiers...)))
}

// Fill replaces all the text of a field or an editor.
func (b *Tab) Fill(selector, text string) {
	b.t.Helper()
	b.Click(selector, "")
	b.Press("a", kb.ModifierCtrl)
	_, err := chromedp.Call(b.ctx, input.InsertText, input.InsertTextParams{Text: text})
	b.check("type into "+selector, err)
}

// Choose picks an option of a list, whose menu is not part of the page.
func (b *Tab) Choose(selector, value string) {
	b.t.Helper()
	b.Until(fmt.Sprintf(`((e, value) => e && (e.value = value) === e.value && e.dispatchEvent(new Event("change", {bubbles: true})))(%s, %q)`, find(selector, ""), value))
}

// ChooseFile gives a file to a picker.
func (b *Tab) ChooseFile(selector, file string) {
	b.t.Helper()
	b.do(chromedp.SetUploadFiles(chromedp.CSS(selector), []string{file}))
}

// DownloadTo names the folder for downloads.
func (b *Tab) DownloadTo(dir string) {
	b.t.Helper()
	_, err := chromedp.CallBrowser(b.ctx, cdpbrowser.SetDownloadBehavior, cdpbrowser.SetDownloadBehaviorParams{Behavior: "allow", DownloadPath: dir})
	b.check("allow downloads", err)
}

// Screenshot writes what is on the screen to a PNG file.
func (b *Tab) Screenshot(file string) {
	b.t.Helper()
	picture, err := chromedp.Run(b.ctx, chromedp.CaptureScreenshot())
	b.check("take a screenshot", err)
	b.check("save a screenshot", os.WriteFile(file, picture, 0o644))
}
