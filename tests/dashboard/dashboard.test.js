// Brokers, partitions and groups, and what holds for the whole page.

import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer } from "node:http";
import { test } from "node:test";

import { eventually, hasRows, openPage, range, shows, startCluster } from "./support.js";

test("the buttons kill and restart a broker, and leaders and ISRs follow", async (t) => {
  const cluster = await startCluster(t);
  await cluster.call("create-topic?topic=orders&partitions=1&replicas=3");
  const { page, region, button, link } = await openPage(t, cluster.url);
  await shows(page.locator("#servers"), cluster.servers);
  await link("orders").click();
  await hasRows(region("Partitions"), [1, 3, 4], [[0, "0 1 2", ""]]);

  await button("Kill broker 0").click();
  await hasRows(region("Partitions"), [1, 3, 4], [[1, "1 2", 0]]);
  assert.equal((await cluster.call("status")).brokers[0].running, false);
  await shows(page.getByRole("status"), /1 broker down.*1 under-replicated/);
  for (const change of ["0 went down", "0 left the ISR of orders-0", "1 now leads orders-0"]) {
    await shows(region("Changes"), new RegExp(`Broker ${change}`));
  }
  assert.ok(await button("Kill broker 0").isDisabled());

  await button("Restart broker 0").click();
  await hasRows(region("Partitions"), [1, 3, 4], [[1, "0 1 2", ""]]);
  await shows(page.getByRole("status"), "all in sync");
  await page.reload();
  await shows(region("Changes"), /Broker 0 joined the ISR of orders-0.*Broker 0 went down/s);
});

test("faults from elsewhere show, and can be healed", async (t) => {
  const cluster = await startCluster(t);
  const { page, region, button } = await openPage(t, cluster.url);
  await shows(region("Topics"), /No topics yet/);
  await cluster.call("create-topic?topic=lone&partitions=1&replicas=1");
  await shows(region("Changes"), /Created lone/);
  await cluster.call("latency?broker=2&delay=250ms");
  await shows(page.getByRole("article", { name: "Broker 2" }), /latency 250 ms/);
  await button("Heal broker 2").click();
  await eventually(async () => (await cluster.call("status")).brokers[2].latency, { secs: 0, nanos: 0 });

  await button("Stop broker 0").click();
  await hasRows(region("Topics"), [0, 4], [["lone", "1 without a leader"]]);
  await page.goto(`${cluster.url}/#topic=lone&partition=0`);
  await shows(region("Records"), /Not available: .*no leader/);
  await page.goto(`${cluster.url}/#topic=missing`);
  await shows(page.getByRole("main"), /Not available: there is no topic "missing"/);
});

test("a button that fails says why", async (t) => {
  const cluster = await startCluster(t);
  const { page, button } = await openPage(t, cluster.url);
  await page.route("**/kill?*", async (route) => {
    await cluster.call("kill?broker=1");
    await route.continue();
  });
  await button("Kill broker 1").click();
  await shows(page.getByRole("alert"), /^Kill broker 1 failed: broker 1 is/);
});

test("a group's lag is drawn over time, and is unknown while a partition has no leader", async (t) => {
  const cluster = await startCluster(t);
  await cluster.call("create-topic?topic=orders&partitions=1&replicas=1");
  await cluster.send(
    "orders",
    range(0, 50).map((number) => ({ value: String(number) })),
  );
  await cluster.commit("billing", "orders", 10);
  const { page, region, link } = await openPage(t, cluster.url);
  await hasRows(region("Groups"), [0, 1, 3], [["billing", "Empty", 40]]);

  await cluster.commit("billing", "orders", 45);
  await link("billing").click();
  await page.getByRole("img", { name: "highest 40, latest 5" }).waitFor();
  await hasRows(region("Commits"), [0, 1, 2], [["orders-0", 45, 5]]);
  await link("orders-0").click();
  await hasRows(
    region("Records"),
    [0],
    range(45, 50).map((offset) => [offset]),
  );

  await page.goBack();
  await cluster.call("kill?broker=0");
  await page.getByRole("img", { name: "highest 40, latest –" }).waitFor();
});

test("names and records stay text", async (t) => {
  const markup = `<img src=x onerror="document.title='ran'"><b>&amp;</b>`;
  const cluster = await startCluster(t, "--config", `broker.rack=${markup}`);
  await cluster.call("create-topic?topic=orders&partitions=1&replicas=3");
  const value = JSON.stringify({ [markup]: markup });
  await cluster.send("orders", [{ key: `${markup}\u202e`, value, headers: { [markup]: markup } }]);
  await cluster.join(markup, "orders");

  const { page, region, link } = await openPage(t, cluster.url);
  const hasNoMarkup = async () => assert.equal(await page.locator("b, img:not(header img)").count(), 0);
  await link(markup).waitFor();
  assert.ok((await region("Brokers").innerText()).includes(`rack ${markup}`));
  await hasNoMarkup();
  await link(markup).click();
  await hasRows(region("Members"), [0, 2], [[markup, "orders-0"]]);
  await shows(page.getByRole("heading", { level: 1 }), markup);
  await hasNoMarkup();

  await page.goto(`${cluster.url}/#topic=orders&partition=0&offset=0`);
  await hasRows(region("Records"), [2, 3], [[`${markup}\\u202e`, value]]);
  await hasRows(region("Headers"), [0, 1], [[markup, markup]]);
  await shows(region("Value").locator("pre"), JSON.stringify(JSON.parse(value), null, 2));
  await hasNoMarkup();
  await assert.rejects(page.evaluate(`document.body.innerHTML = "<b></b>"`), /TrustedHTML/);
});

test("another site can neither frame the page nor kill a broker", async (t) => {
  const cluster = await startCluster(t);
  const site = createServer((_, response) => {
    response.setHeader("content-type", "text/html").end(`<iframe src="${cluster.url}"></iframe>`);
  }).listen(0, "127.0.0.1");
  t.after(() => site.close().closeAllConnections());
  await once(site, "listening");
  const { page } = await openPage(t, cluster.url);
  page.removeAllListeners("request").removeAllListeners("console");
  await page.goto(`http://127.0.0.1:${Object(site.address()).port}`);

  assert.match(page.frames()[1].url(), /^chrome-error:/);
  await page.evaluate(
    async (url) => void (await fetch(url, { method: "POST", mode: "no-cors" }).catch(() => {})),
    `${cluster.url}/kill?broker=0`,
  );
  assert.equal((await cluster.call("status")).brokers[0].running, true);
});

test("the keyboard reaches everything, and keeps its place while the page changes", async (t) => {
  const cluster = await startCluster(t);
  await cluster.call("create-topic?topic=orders&partitions=1&replicas=3");
  await cluster.send("orders", [{ value: "first" }]);
  const { page, region, button, link } = await openPage(t, cluster.url);
  /** @type {(target: import("playwright-core").Locator) => Promise<boolean>} */
  const hasFocus = (target) => target.evaluate((element) => element === document.activeElement);
  /** @type {(target: import("playwright-core").Locator) => Promise<void>} */
  const tabTo = async (target) => {
    for (let presses = 0; !(await hasFocus(target)); presses += 1) {
      assert.ok(presses < 20, `Tab does not reach ${target}`);
      await page.keyboard.press("Tab");
    }
  };

  await tabTo(button("Kill broker 2"));
  await page.keyboard.press("Space");
  await shows(region("Changes"), /Broker 2 went down/);
  assert.ok(await hasFocus(button("Kill broker 2")));

  await tabTo(link("orders"));
  await cluster.call("create-topic?topic=a-row-above&partitions=1&replicas=1");
  await link("a-row-above").waitFor();
  await page.keyboard.press("Enter");
  for (const name of ["orders-0", "0"]) {
    await tabTo(link(name));
    await page.keyboard.press("Enter");
  }
  await tabTo(region("Value").getByRole("button", { name: "Hex" }));
  await page.keyboard.press("Enter");
  await shows(region("Value").locator("pre"), /66 69 72 73 74/);
  await page.keyboard.press("Escape");
  await region("Record").waitFor({ state: "detached" });
  assert.ok(await hasFocus(link("0")));
});

test("the page says when the cluster is gone, and carries on when one is back", async (t) => {
  const cluster = await startCluster(t);
  const { page, button } = await openPage(t, cluster.url);
  await shows(page.getByRole("status"), "all in sync");
  await cluster.stop();
  await shows(page.getByRole("alert"), /The cluster is gone/);
  assert.ok(await button("Restart broker 0").isDisabled());

  const next = await startCluster(t, "--control-port", new URL(cluster.url).port);
  await shows(page.locator("#servers"), next.servers);
  await shows(page.getByRole("alert"), "");
});

test("thousands of partitions make a page no larger", async (t) => {
  const cluster = await startCluster(t);
  await cluster.call("create-topic?topic=wide&partitions=3000&replicas=1");
  const { page, region, button } = await openPage(t, `${cluster.url}/#topic=wide`);
  await shows(region("Partitions"), /1–25 of 3,000/);
  await shows(page.getByRole("status"), "all in sync");
  await button("Last").click();
  await hasRows(
    region("Partitions"),
    [0],
    range(2975, 3000).map((index) => [`wide-${index}`]),
  );

  await button("Kill broker 1").click();
  await shows(region("Changes"), /No leader for wide-\d+, wide-\d+, wide-\d+ and 997 more/);
  await page.getByLabel("Only those not in sync").check();
  await shows(region("Partitions"), /of 1,000/);
  assert.ok((await page.locator("*").count()) < 1000);
  await page.getByLabel("Only those not in sync").uncheck();
  await page.getByLabel("Filter partitions").pressSequentially("1234");
  await hasRows(region("Partitions"), [0], [["wide-1234"]]);
});
