import { render, type VNode } from "preact";
import { useEffect, useState } from "preact/hooks";

import { identify } from "./api";
import { follow } from "./live";
import { useLoad } from "./load";
import { LoginPage } from "./login";
import { Shell } from "./shell";
import { startTheme } from "./theme";
import { Loaded } from "./ui/feedback";

function Connected(): VNode {
  const started = useLoad(async (signal) => {
    await identify();
    await follow(signal);
    return true;
  }, []);
  return <Loaded from={started}>{() => <Shell />}</Loaded>;
}

function App(): VNode {
  const [signedOut, setSignedOut] = useState(false);
  useEffect(() => {
    addEventListener("signed-out", () => {
      setSignedOut(true);
    });
  }, []);
  return signedOut ? <LoginPage onSignIn={() => { setSignedOut(false); }} /> : <Connected />;
}

startTheme();
render(<App />, document.getElementById("app") ?? document.body);
