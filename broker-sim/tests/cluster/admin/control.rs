//! The control endpoint, over plain HTTP.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::Arc;

use broker_sim::Cluster;
use broker_sim::control::Control;
use serde_json::{Value, json};
use wire::{Client, Record, wait};

struct Endpoint {
    control: Control,
    cluster: Arc<Cluster>,
    client: Client,
}

impl Endpoint {
    /// Three brokers, and one partition of `orders` that broker 0 leads.
    fn start() -> Self {
        let cluster = Arc::new(Cluster::builder().brokers(3).topic("orders", 1, 3).start().unwrap());
        let client = Client::new(cluster.bootstrap_servers());
        Endpoint { control: Control::start(cluster.clone(), 0).unwrap(), cluster, client }
    }

    fn address(&self) -> String {
        self.control.url().replace("http://", "")
    }

    /// `request` is a method and a path. `headers` replace the usual `Host`.
    fn send(&self, request: &str, headers: &[&str], body: &str) -> TcpStream {
        let headers =
            if headers.is_empty() { format!("Host: {}", self.address()) } else { headers.join("\r\n") };
        let mut stream = TcpStream::connect(self.address()).unwrap();
        stream.set_read_timeout(Some(wait::DEADLINE)).unwrap();
        let length = body.len();
        let text = format!(
            "{request} HTTP/1.1\r\n{headers}\r\nConnection: close\r\nContent-Length: {length}\r\n\r\n{body}"
        );
        stream.write_all(text.as_bytes()).unwrap();
        stream
    }

    fn call(&self, request: &str) -> (u16, Value) {
        receive(self.send(request, &[], ""))
    }

    #[track_caller]
    fn ok(&self, request: &str) -> Value {
        let (status, reply) = self.call(request);
        assert_eq!(status, 200, "{request}: {reply}");
        reply
    }
}

fn receive(mut stream: TcpStream) -> (u16, Value) {
    let mut response = String::new();
    stream.read_to_string(&mut response).unwrap();
    let (head, body) = response.split_once("\r\n\r\n").unwrap();
    assert!(!body.trim_end().contains(char::is_control), "{body:?}");
    (head.split(' ').nth(1).unwrap().parse().unwrap(), serde_json::from_str(body).unwrap())
}

#[test]
fn a_broker_is_ended_and_brought_back_in_each_way() {
    let endpoint = Endpoint::start();
    endpoint.client.write("orders", 0, ["a", "b"]);
    for end in ["kill", "stop", "power-loss"] {
        endpoint.ok(&format!("POST /{end}?broker=0"));
        assert_eq!(endpoint.ok("GET /status")["brokers"][0]["running"], false);
        assert_eq!(
            endpoint.ok("GET /wait-partition?topic=orders&partition=0&leader=1&isr=2,1")["isr"],
            json!([1, 2])
        );

        assert_eq!(receive(endpoint.send("POST /restart", &[], r#"{"broker": 0}"#)), (200, json!({})));
        endpoint.ok("GET /wait-topic?topic=orders&in_sync=true&records=2");
        assert_eq!(endpoint.ok("GET /replica?topic=orders&partition=0&broker=0")["end_offset"], 2);
        endpoint.ok("POST /elect-preferred-leaders");
        assert_eq!(endpoint.ok("GET /partition?topic=orders&partition=0")["leader"], 0);
    }
}

#[test]
fn each_lasting_fault_reaches_the_cluster_and_heals() {
    let endpoint = Endpoint::start();
    let healthy = endpoint.cluster.broker(2).unwrap();
    for fault in
        ["isolate?", "cut-link?peer=1&", "slow-follower?delay=2s&", "latency?delay=30ms&", "disk-full?"]
    {
        endpoint.ok(&format!("POST /{fault}broker=2"));
    }
    let broker = endpoint.cluster.broker(2).unwrap();
    assert!(broker.isolated && broker.disk_full);
    assert_eq!(
        (broker.cut_from, broker.follower_delay.as_millis(), broker.latency.as_millis()),
        (vec![1], 2000, 30)
    );

    endpoint.ok("POST /advance-time?by=1min");
    endpoint.ok("GET /wait-partition?topic=orders&partition=0&isr=0,1");
    endpoint.ok("POST /heal?broker=2");
    wait::equal("broker 2", healthy, || endpoint.cluster.broker(2).unwrap());
}

#[test]
fn requests_are_failed_and_replies_lost_on_demand() {
    use kafka_protocol::messages::ListGroupsRequest;
    let endpoint = Endpoint::start();
    endpoint.ok("POST /fail-next?api=ListGroups&count=1&error=COORDINATOR_LOAD_IN_PROGRESS");
    endpoint.ok("POST /lose-next-replies?api=ListGroups&count=5");
    let list = || {
        endpoint.client.broker(0).call(4, &ListGroupsRequest::default()).map(|reply| reply.error_code).ok()
    };
    assert_eq!([list(), list()], [Some(14), None]);
    assert_eq!(endpoint.ok("GET /status")["pending_request_faults"], 4);
    endpoint.ok("POST /clear-request-faults");
    assert_eq!(list(), Some(0));
}

#[test]
fn partitions_are_made_and_moved() {
    let endpoint = Endpoint::start();
    endpoint.ok("POST /move-leader?topic=orders&partition=0&broker=2");
    assert_eq!(endpoint.cluster.partition("orders", 0).unwrap().leader, Some(2));
    assert_eq!(endpoint.ok("POST /add-broker")["id"], 3);
    let body = json!({"topic": "orders", "partition": 0, "replicas": [3, 1]}).to_string();
    assert_eq!(receive(endpoint.send("POST /reassign", &[], &body)).0, 200);
    assert_eq!(
        endpoint.ok("GET /wait-partition?topic=orders&partition=0&isr=1,3")["replicas"],
        json!([3, 1])
    );

    for call in [
        "kill?broker=1",
        "kill?broker=3",
        "restart?broker=1",
        "elect-unclean-leader?topic=orders&partition=0",
    ] {
        endpoint.ok(&format!("POST /{call}"));
    }
    assert_eq!(endpoint.cluster.partition("orders", 0).unwrap().leader, Some(1));

    endpoint.ok("POST /create-topic?topic=123&partitions=2&replicas=1");
    assert_eq!(endpoint.ok("GET /topic?topic=123")["partitions"].as_array().unwrap().len(), 2);
    endpoint.ok("POST /delete-topic?topic=123");
    assert_eq!(endpoint.call("GET /topic?topic=123").0, 404);
}

#[test]
fn records_come_as_text_where_they_are_text() {
    let endpoint = Endpoint::start();
    let text = Record::new("é\u{1b}[2J\u{9b}").with_key("k").with_header("h", "v");
    endpoint.client.write("orders", 0, [text, Record::new([0xff, 0]), Record::tombstone()]);
    endpoint.client.write("orders", 0, (0..100).map(|number| Record::new(number.to_string())));

    let records = endpoint.ok("GET /records?topic=orders");
    assert_eq!(records.as_array().unwrap().len(), 103);
    assert_eq!((&records[0]["key"], &records[0]["headers"]), (&json!("k"), &json!([["h", "v"]])));
    let values = [0, 1, 2].map(|index| records[index]["value"].clone());
    assert_eq!(values, [json!("é\u{1b}[2J\u{9b}"), json!({"base64": "/wA="}), Value::Null]);
    let page = endpoint.ok("GET /records?topic=orders&partition=0&from=50&limit=2");
    assert_eq!(page.as_array().unwrap()[..], records.as_array().unwrap()[50..52]);
}

#[test]
fn a_wait_ends_when_its_condition_holds_and_not_before() {
    let endpoint = Endpoint::start();
    endpoint.client.create_topic("pair", 2, 3, &[]);
    endpoint.client.write("pair", 0, ["a"]);
    endpoint.client.write("pair", 1, ["b"]);
    endpoint.client.commit("bill ing", "pair", 0, 1, "");
    for (wait, unmet) in [
        ("wait-group?group=bill+ing&consumed=pair", "the group is at 0 of 1 in partition 1"),
        ("wait-group?group=bill+ing&members=1", "the group has 0 member(s)"),
        ("wait-topic?topic=pair&records=3", "the high watermarks add up to 2"),
        ("wait-topic?topic=later", "there is no topic \"later\""),
        ("wait-partition?topic=pair&partition=0&high_watermark=2", "the high watermark is 1"),
        ("wait-partition?topic=orders&partition=0&leader=1", "the leader is broker 0"),
        ("wait-partition?topic=orders&partition=0&isr=0,1", "the ISR is {0, 1, 2}"),
    ] {
        let error = json!({ "error": format!("timed out after 20ms: {unmet}") });
        assert_eq!(endpoint.call(&format!("GET /{wait}&timeout=20ms")), (504, error));
    }

    let waiting = endpoint.send("GET /wait-group?group=bill%20ing&consumed=pair&timeout=1min", &[], "");
    endpoint.client.commit("bill ing", "pair", 1, 1, "");
    let (status, group) = receive(waiting);
    assert_eq!((status, &group["offsets"][1]["lag"]), (200, &json!(0)));
    assert_eq!(endpoint.ok("GET /groups"), json!([group]));
}

#[test]
fn a_transactions_marker_is_not_a_record_to_wait_for() {
    let endpoint = Endpoint::start();
    let mut producer = endpoint.client.transactional("till");
    producer.write("orders", 0, ["a"]);
    assert_eq!(endpoint.ok("GET /transactions")[0]["state"], "Ongoing");
    producer.end(true);
    endpoint.ok("GET /wait-partition?topic=orders&partition=0&high_watermark=2");

    for (committed, status) in [(0, 504), (1, 200)] {
        endpoint.client.commit("billing", "orders", 0, committed, "");
        let timeout = if status == 200 { "1min" } else { "20ms" };
        let wait = format!("GET /wait-group?group=billing&consumed=orders&timeout={timeout}");
        assert_eq!(endpoint.call(&wait).0, status);
    }
}

#[test]
fn closing_does_not_wait_for_a_waiting_caller() {
    let endpoint = Endpoint::start();
    let _waiting = endpoint.send("GET /wait-topic?topic=never&timeout=1day", &[], "");
    endpoint.ok("GET /status");
    let Endpoint { control, cluster, .. } = endpoint;
    let closing = std::thread::spawn(|| drop(control));
    wait::until("the endpoint to close", || closing.is_finished());
    assert_eq!(Arc::strong_count(&cluster), 1);
}

#[test]
fn a_bad_request_is_told_what_is_wrong() {
    let endpoint = Endpoint::start();
    for (request, body, status, word) in [
        ("POST /kil?broker=0", "", 400, "kill"),
        ("POST /kill", "", 400, "broker"),
        ("POST /kill?broker=0&force=1", "", 400, "force"),
        ("POST /kill?broker=first", "", 400, "digit"),
        ("POST /kill", "broker=0", 400, "JSON"),
        ("POST /kill?broker=0", r#"{"broker": 1}"#, 400, "both"),
        ("POST /kill?broker=7", "", 404, "broker 7"),
        ("GET /kill?broker=0", "", 405, "POST"),
        ("POST /latency?broker=0&delay=5", "", 400, "500ms"),
        ("POST /fail-next?api=Produce&count=1&error=OOPS", "", 400, "OOPS"),
        ("POST /evict-member?group=nobody&member=x", "", 404, "nobody"),
        ("POST /create-topic?topic=orders&partitions=1&replicas=1", "", 409, "exists"),
        ("GET /dashboard/records?topic=orders", "", 400, "partition"),
        ("GET /dashboard/records?topic=orders&partition=1", "", 404, "partition 1"),
        ("POST /kill", &" ".repeat(64 * 1024 + 1), 413, "at most"),
    ] {
        let (found, reply) = receive(endpoint.send(request, &[], body));
        assert!(
            found == status && reply["error"].as_str().unwrap().contains(word),
            "{request}: {found} {reply}"
        );
    }
    assert!(endpoint.cluster.brokers().iter().all(|broker| broker.running));
}

#[test]
fn other_origins_and_host_names_are_refused() {
    let endpoint = Endpoint::start();
    let status = |request, headers: &[&str]| receive(endpoint.send(request, headers, "")).0;
    let own = "Host: localhost:9089";
    for headers in [
        &["Host: pages.test:9089"][..],
        &["Host: localhost.pages.test"],
        &["Accept: */*"],
        &[own, "Origin: http://pages.test"],
        &[own, "Origin: http://localhost:3000"],
        &[own, "Origin: null"],
        &[own, "Sec-Fetch-Site: cross-site"],
        &[own, "Sec-Fetch-Site: same-site"],
    ] {
        for request in ["GET /status", "POST /kill?broker=0", "GET /", "GET /dashboard/overview"] {
            assert_eq!(status(request, headers), 403, "{request} {headers:?}");
        }
    }
    assert!(endpoint.cluster.broker(0).unwrap().running);
    assert_eq!(status("GET /status", &[own, "Sec-Fetch-Site: none"]), 200);
    assert_eq!(
        status("POST /kill?broker=0", &[own, "Origin: http://localhost:9089", "Sec-Fetch-Site: same-origin"]),
        200
    );
}

#[test]
fn the_dashboard_is_served_under_a_strict_policy() {
    let endpoint = Endpoint::start();
    let mut page = String::new();
    endpoint.send("GET /", &[], "").read_to_string(&mut page).unwrap();
    for part in ["200 OK", "text/html", "default-src 'none'", "frame-ancestors 'none'", "<title>broker-sim"] {
        assert!(page.contains(part), "{part} is not in {page}");
    }
}
