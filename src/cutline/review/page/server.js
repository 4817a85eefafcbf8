// Talking to the server. Changes go one at a time and in order, and wait if it can't be reached.

const RETRY_MILLISECONDS = 1000;

export class Refusal extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

export const pause = (milliseconds) => new Promise((done) => setTimeout(done, milliseconds));

export class Server {
  token = sessionStorage.getItem("token") ?? "";
  reachable = true;
  waiting = 0;
  onStateChange = () => {};
  #last = Promise.resolve();

  async ask(path, body) {
    const headers = this.token ? { Authorization: `Bearer ${this.token}` } : {};
    const sent = body && {
      method: "POST",
      body: JSON.stringify(body),
      headers: { ...headers, "Content-Type": "application/json" },
    };
    let reply, content;
    try {
      reply = await fetch(path, sent ?? { headers });
      const isJson = reply.headers.get("Content-Type") === "application/json";
      content = await (isJson ? reply.json() : reply.blob());
    } catch (error) {
      this.#setReachable(false);
      throw error;
    }
    this.#setReachable(true);
    if (!reply.ok) throw new Refusal(reply.status, content.error ?? reply.statusText);
    return content;
  }

  // Sending a change twice does no harm: the server knows each by its `request`.
  send(path, body) {
    const request = crypto.getRandomValues(new Uint32Array(3)).join("-");
    const sent = this.#last.then(async () => {
      for (;;) {
        try {
          return await this.ask(path, { ...body, request });
        } catch (error) {
          if (error instanceof Refusal) throw error;
          await pause(RETRY_MILLISECONDS);
        }
      }
    });
    this.#count(1);
    this.#last = sent.catch(() => {}).then(() => this.#count(-1));
    return sent;
  }

  #count(step) {
    this.waiting += step;
    this.onStateChange();
  }

  #setReachable(reachable) {
    if (reachable === this.reachable) return;
    this.reachable = reachable;
    this.onStateChange();
  }
}

// Pictures at one size, decoded and ready to show. The least recently used are let go.
export class Pictures {
  #kept = new Map();

  constructor(server, size, most) {
    Object.assign(this, { server, size, most });
  }

  has(id) {
    return this.#kept.has(id);
  }

  get(id) {
    const loading = this.#kept.get(id) ?? this.#load(id);
    this.#kept.delete(id);
    this.#kept.set(id, loading);
    if (this.#kept.size > this.most) {
      const [oldest, unused] = this.#kept.entries().next().value;
      this.#kept.delete(oldest);
      unused.then(({ image }) => image && URL.revokeObjectURL(image.src));
    }
    return loading;
  }

  async #load(id) {
    try {
      const image = new Image();
      image.src = URL.createObjectURL(await this.server.ask(`pictures/${id}/${this.size}`));
      await image.decode();
      return { image };
    } catch (error) {
      if (error instanceof Refusal) return { fault: error.message };
      this.#kept.delete(id);
      return { fault: "The picture couldn’t be fetched." };
    }
  }
}
