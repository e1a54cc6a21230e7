// The record browser.

import assert from "node:assert/strict";
import { readFile } from "node:fs/promises";
import { test } from "node:test";

import { hasRows, openPage, range, shows, startCluster } from "./support.js";

/** @param {import("node:test").TestContext} t */
async function browse(t) {
  const cluster = await startCluster(t);
  await cluster.call("create-topic?topic=orders&partitions=2&replicas=3");
  const opened = await openPage(t, `${cluster.url}/#topic=orders&partition=0`);
  /** @type {(offsets: number[]) => Promise<void>} */
  const lists = (offsets) =>
    hasRows(
      opened.region("Records"),
      [0],
      offsets.map((offset) => [offset]),
    );
  return { cluster, lists, ...opened };
}

/** @type {(count: number) => {value: string}[]} */
const numbered = (count) => range(0, count).map((number) => ({ value: String(number) }));

test("pages turn both ways, and the newest follows the log", async (t) => {
  const { cluster, lists, page, region, button } = await browse(t);
  await shows(region("Records"), /No records here/);
  await cluster.send("orders", numbered(50));
  await lists(range(30, 50));
  assert.ok(await button("Newer").isDisabled());

  /** @type {[string, number, number][]} */
  const turns = [
    ["Older", 10, 30],
    ["Older", 0, 10],
    ["Newer", 10, 30],
    ["Newest", 30, 50],
    ["Oldest", 0, 20],
  ];
  for (const [name, from, to] of turns) {
    await button(name).click();
    await lists(range(from, to));
  }
  assert.ok(await button("Older").isDisabled());

  await page.getByLabel("From offset").fill("47");
  await page.keyboard.press("Enter");
  await lists([47, 48, 49]);
  await cluster.send("orders", [{ partition: 1, value: "elsewhere" }]);
  await page.getByLabel("Partition").fill("1");
  await page.keyboard.press("Enter");
  await hasRows(region("Records"), [3], [["elsewhere"]]);
});

test("a page is filled across an aborted transaction", async (t) => {
  const { cluster, lists, page, region, button } = await browse(t);
  await cluster.send("orders", numbered(30));
  const till = await cluster.connect(cluster.client().producer({ transactionalId: "till", idempotent: true }));
  const transaction = await till.transaction();
  await transaction.send({ topic: "orders", messages: numbered(500).map((it) => ({ ...it, partition: 0 })) });
  await transaction.abort();
  await cluster.call("wait-partition?topic=orders&partition=0&high_watermark=531");
  await cluster.send("orders", numbered(2));

  await lists([...range(12, 30), 531, 532]);
  await button("Older").click();
  await lists(range(0, 12));
  await page.goto(`${cluster.url}/#topic=orders&partition=0&offset=100`);
  await shows(region("Record"), /No record that a consumer can see/);
});

test("each kind of value is shown as what it is", async (t) => {
  const { cluster, region, link } = await browse(t);
  const json = '{"id":9007199254740993,"tags":[],"note":"a, \\"b\\": {","n":[1.0]}';
  const headers = { trace: ["a", "b"], attempt: Buffer.from([0, 0, 0, 2]) };
  await cluster.send("orders", [
    { key: "ada", value: json, headers, timestamp: "1700000000123" },
    { key: Buffer.from([0, 0, 0, 42]), value: Buffer.from([0xff, 0x41, 0]) },
    { key: "ada", value: null },
    { value: "" },
    { value: `a${"é".repeat(150)}` },
  ]);
  await hasRows(
    region("Records"),
    [2, 3, 4, 5],
    [
      ["ada", json, `${json.length} B`, 3],
      ["00 00 00 2a", "ff 41 00", "3 B", ""],
      ["ada", "tombstone", "", ""],
      ["null", "empty", "0 B", ""],
      ["null", `a${"é".repeat(99)}…`, "301 B", ""],
    ],
  );

  const value = region("Value");
  await link("0").click();
  const lines = ['"id": 9007199254740993,', '"tags": [],', '"note": "a, \\"b\\": {",', '"n": [', "  1.0", "]"];
  await shows(value.locator("pre"), `{\n  ${lines.join("\n  ")}\n}`);
  await shows(region("Record"), /2023-11-14 22:13:20\.123/);
  await hasRows(
    region("Headers"),
    [0, 1],
    [
      ["trace", "a"],
      ["trace", "b"],
      ["attempt", "00 00 00 02"],
    ],
  );
  await link("1").click();
  await shows(value.locator("pre"), /^0000 {2}ff 41 00 +\.A\.$/);
  await link("2").click();
  await shows(value, /tombstone/);
});

test("a large value is cut short on the page, and saved whole", async (t) => {
  const { cluster, page, region, button, link } = await browse(t);
  const values = [
    Buffer.from(range(0, 900_000).map((index) => index % 251)),
    Buffer.from(JSON.stringify(range(0, 120_000))),
    Buffer.from("[".repeat(100_000) + "]".repeat(100_000)),
  ];
  for (const value of values) await cluster.send("orders", [{ value }]);

  for (const [offset, value] of values.entries()) {
    await link(String(offset)).click();
    await shows(region("Record"), new RegExp(`Offset\\s+${offset}\\s.*only the start`, "s"));
    assert.ok((await page.getByRole("main").innerText()).length < 40_000);
    const [saved] = await Promise.all([page.waitForEvent("download"), button("Save the value").click()]);
    assert.equal(saved.suggestedFilename(), `orders-0-${offset}.value`);
    assert.ok(value.equals(await readFile(await saved.path())));
  }
});
