// Captions from the server that gave this page.

const MOST_TRIES = 15;

export async function start({ askForToken }) {
  let headers = {};
  return async function caption(file) {
    const body = new FormData();
    body.append("files", file, "the file");
    for (let tries = 1; ; tries++) {
      const response = await fetch("caption?words=true", { method: "POST", body, headers });
      const reply = await response.json().catch(() => ({}));
      if (response.ok) return reply.captions[0];
      if (response.status === 401) {
        headers = { Authorization: `Bearer ${(await askForToken()).replace(/[^!-~]/g, "")}` };
      } else if (response.status === 503 && tries < MOST_TRIES) {
        const seconds = Number(response.headers.get("Retry-After")) || 1;
        await new Promise((resolve) => setTimeout(resolve, 1000 * seconds));
      } else {
        const cause = reply.error ?? `the server answered ${response.status}`;
        throw new Error(cause.replace(/^the file: /, ""));
      }
    }
  };
}
