// A broker-sim process, a Kafka client and a browser page for each test.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { createInterface } from "node:readline";
import { after } from "node:test";
import { setTimeout as pause } from "node:timers/promises";
import { isDeepStrictEqual } from "node:util";

import kafkajs from "kafkajs";
import { chromium } from "playwright-core";

/** @import { TestContext } from "node:test" */
/** @import { Locator } from "playwright-core" */

const DEADLINE_MS = 60_000;

const browser = await chromium.launch({
  executablePath: process.env.CHROMIUM,
  args: [
    ...["--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"],
    ...["--disable-background-networking", "--disable-component-update"],
  ],
});
after(() => browser.close());

/**
 * Starts three brokers, which end with the test.
 * @param {TestContext} test
 * @param {string[]} options
 */
export async function startCluster(test, ...options) {
  const args = ["start", "--brokers", "3", "--port", "0", "--ephemeral", "--log-level", "error", ...options];
  const child = spawn(process.env.BROKER_SIM ?? "broker-sim", args, { stdio: ["ignore", "pipe", "inherit"] });
  const ended = once(child, "exit");
  /** @type {{disconnect: () => Promise<void>}[]} */
  const clients = [];
  const stop = async () => {
    await Promise.all(clients.splice(0).map((client) => client.disconnect()));
    child.kill();
    await ended;
  };
  test.after(stop);
  const lines = createInterface(child.stdout)[Symbol.asyncIterator]();
  const [servers, url] = [await lines.next(), await lines.next()].map(({ value }) => String(value).split("=")[1]);
  assert.ok(url, "broker-sim did not start");

  const client = (clientId = "test") =>
    new kafkajs.Kafka({ clientId, brokers: servers.split(","), logLevel: kafkajs.logLevel.NOTHING });
  /** @type {<T extends {connect: () => Promise<void>, disconnect: () => Promise<void>}>(it: T) => Promise<T>} */
  const connect = async (it) => {
    clients.push(it);
    await it.connect();
    return it;
  };
  /** @type {(groupId: string, topic: string) => Promise<kafkajs.Consumer>} The client takes the group's name. */
  const join = async (groupId, topic) => {
    const member = await connect(client(groupId).consumer({ groupId, maxWaitTimeInMs: 50 }));
    await member.subscribe({ topic });
    await member.run({ autoCommit: false, eachBatch: async () => {} });
    return member;
  };
  const producer = await connect(client().producer());
  return {
    url,
    servers,
    stop,
    client,
    connect,
    join,
    /** @param {string} call */
    async call(call) {
      const response = await fetch(`${url}/${call}`, { method: "POST" });
      const reply = await response.json();
      assert.ok(response.ok, `${call}: ${reply.error}`);
      return reply;
    },
    /** @type {(topic: string, messages: kafkajs.Message[]) => Promise<unknown>} */
    send: (topic, messages) => producer.send({ topic, messages: messages.map((it) => ({ partition: 0, ...it })) }),
    /** @type {(groupId: string, topic: string, offset: number) => Promise<void>} */
    async commit(groupId, topic, offset) {
      const member = await join(groupId, topic);
      await member.commitOffsets([{ topic, partition: 0, offset: String(offset) }]);
      await member.disconnect();
    },
  };
}

/**
 * Opens a page. The test fails if its script throws, breaks the page's policy or asks another origin for anything.
 * @param {TestContext} test
 * @param {string} url
 */
export async function openPage(test, url) {
  const context = await browser.newContext({ viewport: { width: 1280, height: 800 }, timezoneId: "UTC" });
  context.setDefaultTimeout(DEADLINE_MS);
  const page = await context.newPage();
  /** @type {string[]} */
  const faults = [];
  page.on("pageerror", (error) => faults.push(String(error.stack)));
  page.on("console", (line) => /Content.Security.Policy/.test(line.text()) && faults.push(line.text()));
  page.on("request", (it) => new URL(it.url()).origin !== new URL(url).origin && faults.push(it.url()));
  test.after(async () => {
    await context.close();
    assert.deepEqual(faults, []);
  });
  await page.goto(url);
  return {
    page,
    /** @param {string} name */
    region: (name) => page.getByRole("region", { name, exact: true }),
    /** @param {string} name */
    button: (name) => page.getByRole("button", { name, exact: true }),
    /** @param {string} name */
    link: (name) => page.getByRole("link", { name, exact: true }),
  };
}

/**
 * Waits until `look` gives what is wanted, or text that matches it.
 * @type {(look: () => Promise<unknown>, wanted: unknown) => Promise<void>}
 */
export async function eventually(look, wanted) {
  const deadline = Date.now() + DEADLINE_MS;
  for (;;) {
    const found = await look();
    if (wanted instanceof RegExp ? wanted.test(String(found)) : isDeepStrictEqual(found, wanted)) return;
    if (Date.now() > deadline) assert.deepEqual(found, wanted);
    await pause(50);
  }
}

/** @type {(place: Locator, wanted: string | RegExp) => Promise<void>} */
export const shows = (place, wanted) => eventually(() => place.innerText(), wanted);

/**
 * Waits until these columns of a table, counted from 0, hold the rows that are wanted.
 * @type {(place: Locator, columns: number[], wanted: unknown[][]) => Promise<void>}
 */
export const hasRows = (place, columns, wanted) =>
  eventually(
    () =>
      place
        .locator("tbody tr")
        .evaluateAll(
          (rows, at) => rows.map((row) => at.map((cell) => row.children[cell].textContent?.trim())),
          columns,
        ),
    wanted.map((row) => row.map(String)),
  );

/** @type {(from: number, to: number) => number[]} */
export const range = (from, to) => Array.from({ length: to - from }, (_, index) => from + index);
