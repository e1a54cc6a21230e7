//! The journal of `dlt replay` outlives the version that wrote it, so its bytes must not change.

use kafka_protocol::messages::MetadataRequest;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use support::{Kafka, Record, unique};

use super::start;

/// The key of the entry for one block of 4,096 offsets in partition 1.
fn key(kafka: &Kafka, letters: &str, block: i64) -> String {
    let topic = MetadataRequestTopic::default().with_name(Some(wire::text(letters)));
    let reply = kafka.any_broker().call(12, &MetadataRequest::default().with_topics(Some(vec![topic])));
    format!("{letters} {:032x} 1 {block}", reply.unwrap().topics[0].topic_id.as_u128())
}

fn bitmap(bytes: &[(usize, u8)]) -> Vec<u8> {
    let mut bitmap = vec![0; 512];
    bytes.iter().for_each(|&(at, byte)| bitmap[at] = byte);
    bitmap
}

#[test]
fn a_replay_reads_and_writes_the_released_format() {
    let (kafka, shell) = start();
    let (topic, journal) = (kafka.topic("orders", 1), unique("journal"));
    let letters = format!("{topic}-dlt");
    kafka.create_topic(&letters, 2, -1, &[]);
    kafka.create_topic(&journal, 1, -1, &[("cleanup.policy", "compact")]);
    let letter = |offset: i64| {
        Record::new(offset.to_string())
            .with_header("kafka_dlt-original-topic", &topic)
            .with_header("kafka_dlt-original-consumer-group", "g")
    };
    kafka.write(&letters, 1, (0..4099).map(letter));
    kafka.delete_records(&letters, 1, 4086);

    // Offsets 4086, 4089 and 4097 have been replayed. An earlier topic of the same name counts for nothing.
    let [first, second] = [0, 1].map(|block| key(&kafka, &letters, block));
    let entries = [
        Record::new(bitmap(&[(510, 0b0100_0000), (511, 0b0000_0010)])).with_key(&first),
        Record::new(bitmap(&[(0, 0b0000_0010)])).with_key(&second),
        Record::new([0xff; 512]).with_key(format!("{letters} {:032x} 1 0", 7)),
    ];
    kafka.write(&journal, 0, entries);
    shell.ok(&format!("dlt replay --topic {letters} --journal {journal} --execute"));

    let replayed: Vec<i64> = kafka.read(&topic).iter().map(|record| record.text().parse().unwrap()).collect();
    assert_eq!(replayed, [4087, 4088, 4090, 4091, 4092, 4093, 4094, 4095, 4096, 4098]);
    let written = kafka.read(&journal);
    let last =
        |key: &str| written.iter().rfind(|entry| entry.key_text() == key).unwrap().value.clone().unwrap();
    assert_eq!(last(&first), bitmap(&[(510, 0b1100_0000), (511, 0xff)]));
    assert_eq!(last(&second), bitmap(&[(0, 0b0000_0111)]));
}
