// Calls to the server.

/** The server has refused, or could not be asked. */
export class Failure extends Error {
  /** @param {string} message @param {number} status 0 if there was no answer */
  constructor(message, status) {
    super(message);
    this.status = status;
  }

  /** Whether the same request may succeed later. */
  get mayPass() {
    return [0, 403, 503].includes(this.status);
  }
}

const NO_ANSWER = "the server is not answering. Run fewpoint label again, and open the address that it prints";
const RESTARTED = "fewpoint label was restarted. Open the address that it printed";

/** A GET or, with a body, a POST. It gives JSON or bytes. @param {string} name @param {unknown} [body] */
export async function call(name, body) {
  try {
    const response = await fetch(name, body === undefined ? {} : { method: "POST", body: JSON.stringify(body) });
    const isJson = response.headers.get("content-type")?.includes("json");
    if (response.ok) return await (isJson ? response.json() : response.arrayBuffer());
    if (response.status === 403) throw new Failure(RESTARTED, 403);
    const cause = isJson ? (await response.json()).error : "something went wrong, and the terminal says what";
    throw new Failure(cause, response.status);
  } catch (error) {
    throw error instanceof Failure ? error : new Failure(NO_ANSWER, 0);
  }
}
