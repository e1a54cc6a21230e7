//! Compressed batches.

use support::backlog::write_copies;
use wire::{Batch, Codec};

use super::*;

/// The first response holds every batch, and would unpack to three times the least limit on a zstd response.
#[tokio::test(flavor = "multi_thread")]
async fn zstd_batches_with_headers_are_handled_once_though_their_response_is_cut() {
    let rig = Rig::new(1);
    let record = Record::new(vec![b'x'; 50_000]).with_header("a", "1").with_header("", "");
    let batch = Batch::new([record.clone(), record]).with_codec(Codec::Zstd).encode();
    write_copies(&rig.kafka, &rig.topic, 0, &batch, 30);

    let listener =
        rig.listener().handler(async |record: ConsumerRecord<Bytes>, State(probe): State<Probe>| {
            let is_whole = record.value().len() == 50_000
                && *record.headers() == Headers::new().with("a", "1").with("", "");
            probe.note(format!("{} {is_whole}", record.offset()));
        });
    let app = rig.start_with(rig.kafka.config().set("listener.prefetch_bytes", "4MiB"), listener).await;
    rig.commits(60).await;
    assert_eq!(rig.probe.calls(), Vec::from_iter((0..60).map(|offset| format!("{offset} true"))));
    assert_eq!(health(&app).problems, []);
    app.shutdown().await.unwrap();
}
