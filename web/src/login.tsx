import type { VNode } from "preact";
import { useState } from "preact/hooks";

import { Refusal, signIn } from "./api";
import { useAction } from "./load";
import { useTitle } from "./router";
import { Button, Form } from "./ui/controls";
import { ErrorNotice } from "./ui/feedback";

export function LoginPage({ onSignIn }: { onSignIn: () => void }): VNode {
  useTitle("Sign in");
  const [token, setToken] = useState("");
  const action = useAction();
  const unknown = action.error instanceof Refusal && action.error.status === 401;
  return (
    <main class="login">
      <Form layout="box stack" onSubmit={() => { action.perform(() => signIn(token).then(onSignIn)); }}>
        <h1 class="row"><img src="/static/icon.svg" alt="" width="28" height="28" /> Sign in to Millrace</h1>
        <label class="field">
          <span>API token</span>
          <input type="password" name="token" required autofocus autocomplete="current-password" value={token} onInput={(event) => { setToken(event.currentTarget.value); }} />
        </label>
        <ErrorNotice error={unknown ? new Error("This token is not known. It may have been revoked.") : action.error} />
        <Button primary disabled={action.busy}>Sign in</Button>
        <p class="muted">An operator makes one with <code>millrace tokens create</code>.</p>
      </Form>
    </main>
  );
}
