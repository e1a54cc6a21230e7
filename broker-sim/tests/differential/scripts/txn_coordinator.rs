//! The transaction coordinator's APIs, and TxnOffsetCommit.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::add_partitions_to_txn_request::{
    AddPartitionsToTxnTopic, AddPartitionsToTxnTransaction,
};
use kafka_protocol::messages::txn_offset_commit_request::{
    TxnOffsetCommitRequestPartition, TxnOffsetCommitRequestTopic,
};
use kafka_protocol::messages::{
    AddOffsetsToTxnRequest, AddPartitionsToTxnRequest, DescribeTransactionsRequest,
    DescribeTransactionsResponse, EndTxnRequest, FindCoordinatorRequest, InitProducerIdRequest,
    ListTransactionsRequest, ProducerId, TxnOffsetCommitRequest,
};
use wire::{text, wait};

use super::{classic_groups, commits, consumer_groups};
use crate::run::{Group, Run, Topic};

const TIMEOUT_MS: i32 = 300_000;

#[derive(Clone)]
struct Producer {
    id: String,
    coordinator: i32,
    producer_id: ProducerId,
    epoch: i16,
}

impl Producer {
    /// An id that nobody has used, and whose coordinator is ready.
    fn unused(run: &mut Run, stem: &str) -> Self {
        let id = run.name(stem);
        let probe = FindCoordinatorRequest::default().with_key(text(&id)).with_key_type(1);
        let coordinator = wait::ok("the transaction coordinator", || {
            let found = run.client().any_broker().call(3, &probe).expect("FindCoordinator is served");
            if found.error_code == 0 { Ok(found.node_id.0) } else { Err(found.error_code) }
        });
        let unused = Producer { id, coordinator, producer_id: (-1).into(), epoch: -1 };
        let is_ready = |reply: &DescribeTransactionsResponse| {
            reply.transaction_states[0].error_code == ResponseError::TransactionalIdNotFound.code()
        };
        run.call_until(coordinator, &unused.describe(), is_ready);
        unused
    }

    fn new(run: &mut Run, stem: &str) -> Self {
        let unused = Producer::unused(run, stem);
        let reply = run.call_until(unused.coordinator, &unused.init(), |reply| reply.error_code == 0);
        run.alias(
            format!("producer_id: {},", reply.producer_id.0),
            &format!("producer_id: <that of {stem}>,"),
        );
        Producer { producer_id: reply.producer_id, epoch: reply.producer_epoch, ..unused }
    }

    /// Ways to be the wrong producer.
    fn impostors(&self, run: &mut Run) -> [(&'static str, Producer); 4] {
        [
            ("a later epoch", Producer { epoch: self.epoch + 1, ..self.clone() }),
            ("another producer id", Producer { producer_id: i64::MAX.into(), ..self.clone() }),
            (
                "an unknown id",
                Producer { producer_id: self.producer_id, epoch: 0, ..Producer::unused(run, "unknown") },
            ),
            ("not the coordinator", Producer { coordinator: (self.coordinator + 1) % 3, ..self.clone() }),
        ]
    }

    fn init(&self) -> InitProducerIdRequest {
        InitProducerIdRequest::default()
            .with_transactional_id(Some(text(&self.id)))
            .with_transaction_timeout_ms(TIMEOUT_MS)
    }

    fn add(&self, run: &Run, topic: &str, partitions: &[i32]) -> AddPartitionsToTxnRequest {
        let topics = vec![
            AddPartitionsToTxnTopic::default().with_name(text(topic)).with_partitions(partitions.to_vec()),
        ];
        if run.version_of::<AddPartitionsToTxnRequest>() < 4 {
            return AddPartitionsToTxnRequest::default()
                .with_v3_and_below_transactional_id(text(&self.id))
                .with_v3_and_below_producer_id(self.producer_id)
                .with_v3_and_below_producer_epoch(self.epoch)
                .with_v3_and_below_topics(topics);
        }
        let transaction = AddPartitionsToTxnTransaction::default()
            .with_transactional_id(text(&self.id))
            .with_producer_id(self.producer_id)
            .with_producer_epoch(self.epoch)
            .with_topics(topics);
        AddPartitionsToTxnRequest::default().with_transactions(vec![transaction])
    }

    fn add_offsets(&self, group: &Group) -> AddOffsetsToTxnRequest {
        AddOffsetsToTxnRequest::default()
            .with_transactional_id(text(&self.id))
            .with_producer_id(self.producer_id)
            .with_producer_epoch(self.epoch)
            .with_group_id(text(&group.name))
    }

    fn commit(
        &self,
        group: &Group,
        topic: &Topic,
        partition: i32,
        offset: i64,
        metadata: &str,
    ) -> TxnOffsetCommitRequest {
        let partition = TxnOffsetCommitRequestPartition::default()
            .with_partition_index(partition)
            .with_committed_offset(offset)
            .with_committed_metadata(Some(text(metadata)));
        let topic = TxnOffsetCommitRequestTopic::default()
            .with_name(text(&topic.name))
            .with_partitions(vec![partition]);
        TxnOffsetCommitRequest::default()
            .with_transactional_id(text(&self.id))
            .with_producer_id(self.producer_id)
            .with_producer_epoch(self.epoch)
            .with_group_id(text(&group.name))
            .with_topics(vec![topic])
    }

    fn end(&self, commit: bool) -> EndTxnRequest {
        EndTxnRequest::default()
            .with_transactional_id(text(&self.id))
            .with_producer_id(self.producer_id)
            .with_producer_epoch(self.epoch)
            .with_committed(commit)
    }

    fn describe(&self) -> DescribeTransactionsRequest {
        DescribeTransactionsRequest::default().with_transactional_ids(vec![text(&self.id)])
    }

    /// Opens a transaction on partition 0 as a client does. Newer versions of the request are a broker's.
    fn begin(&self, run: &Run, topic: &Topic) {
        let added = AddPartitionsToTxnTopic::default().with_name(text(&topic.name)).with_partitions(vec![0]);
        let request = AddPartitionsToTxnRequest::default()
            .with_v3_and_below_transactional_id(text(&self.id))
            .with_v3_and_below_producer_id(self.producer_id)
            .with_v3_and_below_producer_epoch(self.epoch)
            .with_v3_and_below_topics(vec![added]);
        wait::equal("the error of a transaction's first partition", 0, || {
            let reply = run.client().broker(self.coordinator).call(3, &request).expect("it is served");
            reply.results_by_topic_v3_and_below[0].results_by_partition[0].partition_error_code
        });
    }

    /// Writes down the id's state, once no markers are on their way.
    fn note(&self, run: &mut Run, step: &str) {
        run.ask_until(step, self.coordinator, &self.describe(), |reply| {
            !reply.transaction_states[0].transaction_state.starts_with("Prepare")
        });
    }
}

pub fn init_transactional_producer(run: &mut Run) {
    let topic = run.topic("plain", &[&[0]], &[]);
    let mut producer = Producer::new(run, "producer");
    let (at, init) = (producer.coordinator, producer.init());
    producer.note(run, "a new id");
    run.ask("not the coordinator", (at + 1) % 3, &init);
    run.ask("no timeout", at, &init.clone().with_transaction_timeout_ms(0));
    run.ask("too long a timeout", at, &init.clone().with_transaction_timeout_ms(900_001));
    producer.epoch = run.ask("a successor", at, &init).producer_epoch;
    if run.version >= 3 {
        let claim = |epoch| init.clone().with_producer_id(producer.producer_id).with_producer_epoch(epoch);
        run.ask("claiming an old epoch", at, &claim(producer.epoch - 1));
        run.ask("claiming another producer id", at, &claim(producer.epoch).with_producer_id(i64::MAX.into()));
        run.ask("claiming its epoch", at, &claim(producer.epoch));
        producer.epoch = run.ask("having missed the reply", at, &claim(producer.epoch)).producer_epoch;
    }
    producer.begin(run, &topic);
    run.ask("with a transaction open", at, &init);
    producer.note(run, "which is aborted");
    run.ask("the old producer commits", at, &producer.end(true));
    run.ask("after the abort", at, &init);
}

pub fn add_partitions_to_txn(run: &mut Run) {
    let (topic, missing) = (run.topic("plain", &[&[0], &[1], &[2]], &[]), run.missing_topic());
    let producer = Producer::new(run, "producer");
    let at = producer.coordinator;
    for (step, impostor) in producer.impostors(run) {
        run.ask(step, impostor.coordinator, &impostor.add(run, &topic.name, &[0]));
    }
    run.ask(
        "an empty id",
        at,
        &Producer { id: String::new(), ..producer.clone() }.add(run, &topic.name, &[0]),
    );
    run.ask("no such topic", at, &producer.add(run, &missing.name, &[0]));
    run.ask("one partition that is missing", at, &producer.add(run, &topic.name, &[0, 9]));
    producer.note(run, "nothing was added");
    producer.begin(run, &topic);
    run.ask("the same again", at, &producer.add(run, &topic.name, &[0]));
    if run.version >= 4 {
        let mut verify = producer.add(run, &topic.name, &[0, 1]);
        verify.transactions[0].verify_only = true;
        run.ask("only verifying", at, &verify);
    } else {
        run.ask("an internal topic", at, &producer.add(run, "__transaction_state", &[0]));
    }
    run.ask("another, named twice", at, &producer.add(run, &topic.name, &[2, 2]));
    producer.note(run, "what was added");
}

pub fn add_offsets_to_txn(run: &mut Run) {
    let (group, producer) = (run.group("group"), Producer::new(run, "producer"));
    for (step, impostor) in producer.impostors(run) {
        run.ask(step, impostor.coordinator, &impostor.add_offsets(&group));
    }
    run.ask("a group", producer.coordinator, &producer.add_offsets(&group));
    run.ask("the same again", producer.coordinator, &producer.add_offsets(&group));
    // Which partition it is depends on the group's name, which differs from run to run.
    let state = run.call(producer.coordinator, &producer.describe()).transaction_states.remove(0);
    let topics: Vec<_> = state
        .topics
        .iter()
        .map(|topic| format!("{} x{}", topic.topic.as_str(), topic.partitions.len()))
        .collect();
    run.note("what was added", &topics);
}

pub fn end_txn(run: &mut Run) {
    let topic = run.topic("plain", &[&[0, 1]], &[]);
    let producer = Producer::new(run, "producer");
    let at = producer.coordinator;
    run.ask("a commit of nothing", at, &producer.end(true));
    run.ask("an abort of nothing", at, &producer.end(false));
    producer.begin(run, &topic);
    for (step, impostor) in producer.impostors(run) {
        run.ask(step, impostor.coordinator, &impostor.end(true));
    }
    run.ask("an empty id", at, &producer.end(true).with_transactional_id(text("")));
    for (verb, commit) in [("commit", true), ("abort", false)] {
        producer.begin(run, &topic);
        run.ask(verb, at, &producer.end(commit));
        producer.note(run, &format!("after the {verb}"));
        run.ask(&format!("{verb} again"), at, &producer.end(commit));
        run.ask(&format!("take back the {verb}"), at, &producer.end(!commit));
    }
    run.note("the markers' offsets end at", &run.client().end_offset(&topic.name, 0));
}

pub fn txn_offset_commit(run: &mut Run) {
    let (topic, missing) = (run.topic("plain", &[&[0], &[0]], &[]), run.missing_topic());
    let (group, producer) = (run.group("group"), Producer::new(run, "producer"));
    let at = group.coordinator;
    let commit = |group: &Group, offset| producer.commit(group, &topic, 0, offset, "note");
    let add = |run: &mut Run, group: &Group| {
        run.call_until(producer.coordinator, &producer.add_offsets(group), |reply| reply.error_code == 0)
    };
    let fetch = commits::fetch(run, &group.name, Some((&topic, &[0, 1])));
    let stable = fetch.clone().with_require_stable(true);

    run.ask("before the group was added", at, &commit(&group, 1));
    for (verb, committed, offset) in [("commit", true, 5), ("abort", false, 6)] {
        add(run, &group);
        run.ask(&format!("an offset to {verb}"), at, &commit(&group, offset));
        run.ask(&format!("before the {verb}"), at, &fetch);
        run.ask(&format!("stable, before the {verb}"), at, &stable);
        run.ask(
            &format!("all that is stable, before the {verb}"),
            at,
            &commits::fetch(run, &group.name, None).with_require_stable(true),
        );
        run.call(producer.coordinator, &producer.end(committed));
        producer.note(run, &format!("the {verb}"));
        run.ask(&format!("after the {verb}"), at, &stable);
    }

    add(run, &group);
    run.ask("not the coordinator", group.stranger(), &commit(&group, 1));
    run.ask("a later epoch", at, &commit(&group, 1).with_producer_epoch(producer.epoch + 1));
    run.ask("another producer id", at, &commit(&group, 1).with_producer_id(i64::MAX.into()));
    run.ask("no such topic", at, &producer.commit(&group, &missing, 0, 1, ""));
    run.ask("no such partition", at, &producer.commit(&group, &topic, 9, 1, ""));
    run.ask("too much metadata", at, &producer.commit(&group, &topic, 0, 1, &"m".repeat(4097)));
    if run.version < 3 {
        return;
    }
    let (classic, modern, absent) = (run.group("classic"), run.group("modern"), run.group("absent"));
    let old = classic_groups::settle(
        run,
        "classic member",
        &classic,
        &classic_groups::join_request(&classic, &topic.name),
    );
    let new = consumer_groups::settle(run, "modern member", &modern, &topic);
    for (kind, group, member) in
        [("classic", &classic, &old), ("modern", &modern, &new), ("absent", &absent, &old)]
    {
        add(run, group);
        let by = |generation| {
            commit(group, 1).with_member_id(member.id.clone()).with_generation_id_or_member_epoch(generation)
        };
        run.ask(&format!("{kind}: a member"), group.coordinator, &by(member.generation));
        run.ask(&format!("{kind}: a later generation"), group.coordinator, &by(member.generation + 1));
        run.ask(
            &format!("{kind}: a stranger"),
            group.coordinator,
            &by(member.generation).with_member_id(text("stranger")),
        );
        run.ask(&format!("{kind}: nobody"), group.coordinator, &commit(group, 1));
    }
}

pub fn describe_transactions(run: &mut Run) {
    let topic = run.topic("plain", &[&[0]], &[]);
    let (producer, unused) = (Producer::new(run, "producer"), Producer::unused(run, "unused"));
    unused.note(run, "an unknown id");
    run.ask("not the coordinator", (producer.coordinator + 1) % 3, &producer.describe());
    run.ask("an empty id", 0, &Producer { id: String::new(), ..unused }.describe());
    run.ask("no ids", 0, &DescribeTransactionsRequest::default());
    producer.note(run, "before any transaction");
    producer.begin(run, &topic);
    producer.note(run, "an open transaction");
}

pub fn list_transactions(run: &mut Run) {
    let topic = run.topic("plain", &[&[0]], &[]);
    let (idle, busy) = (Producer::new(run, "idle"), Producer::new(run, "busy"));
    busy.begin(run, &topic);
    let all = ListTransactionsRequest::default;
    let mut requests = vec![
        ("all", all()),
        ("by state", all().with_state_filters(vec![text("Ongoing"), text("Dead")])),
        ("by an unknown state", all().with_state_filters(vec![text("ongoing")])),
        ("by producer", all().with_producer_id_filters(vec![idle.producer_id])),
    ];
    if run.version >= 1 {
        requests.push(("older than an hour", all().with_duration_filter(3_600_000)));
    }
    if run.version >= 2 {
        for (step, pattern) in
            [("by pattern", "bu.y.*"), ("by part of the id", "busy"), ("by a bad pattern", "(")]
        {
            requests.push((step, all().with_transactional_id_pattern(Some(text(pattern)))));
        }
    }
    for (step, request) in requests {
        // Ids are spread over the brokers, among those of other scripts.
        let mut merged = run.call(0, &request);
        (1..3).for_each(|broker| {
            merged.transaction_states.extend(run.call(broker, &request).transaction_states)
        });
        merged.transaction_states.retain(|state| run.owns(&state.transactional_id));
        merged.transaction_states.sort_by(|a, b| a.transactional_id.cmp(&b.transactional_id));
        run.note(step, &merged);
    }
}
