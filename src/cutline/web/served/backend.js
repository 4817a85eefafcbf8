// Captions from the server that gave this page.

import { pictureFault } from "./picture.js";

const MOST_TRIES = 15;
const OF_THE_PICTURE = [413, 422];

export async function start({ askForToken }) {
  let headers;

  async function ask(address, options) {
    for (let tries = 1; ; tries++) {
      const response = await fetch(address, { ...options, headers }).catch(() => {
        throw new Error("the server didn't answer; check that it is still running");
      });
      const reply = await response.json().catch(() => ({ error: `the server answered ${response.status}` }));
      if (response.ok && !reply.error) return reply;
      if (response.status === 401) {
        const token = await askForToken(Boolean(headers));
        headers = { Authorization: `Bearer ${token.replace(/[^!-~]/g, "")}` };
      } else if (response.status === 503 && tries < MOST_TRIES) {
        const seconds = Number(response.headers.get("Retry-After")) || 1;
        await new Promise((resolve) => setTimeout(resolve, 1000 * seconds));
      } else {
        const cause = String(reply.error ?? `the server answered ${response.status}`).replace(/^the file: /, "");
        throw OF_THE_PICTURE.includes(response.status) ? pictureFault(cause) : new Error(cause);
      }
    }
  }

  await ask("allowed", { cache: "no-store" });
  return async function caption(file, { needsPreview, keywords }) {
    const body = new FormData();
    body.append("files", file, "the file");
    const address = `caption?words=true&preview=${needsPreview}&keywords=${keywords}`;
    return (await ask(address, { method: "POST", body })).captions[0];
  };
}
