//! What several APIs answer while a broker is dead, and once it is back.

use kafka_protocol::messages::{CreateTopicsRequest, DescribeClusterRequest};
use wire::wait;

use super::log_offsets::{LATEST, epoch_request, list_request};
use super::produce::batch;
use super::replicas::{UNCLEAN, await_partition, elect, list, reassign};
use super::{fetch, metadata, produce, topics};
use crate::run::{Run, TIMEOUT_MS, placed};

pub fn broker_failure(run: &mut Run) {
    let topic = run.topic("plain", &[&[2, 1, 0], &[0, 2, 1]], &[]);
    let lone = run.topic("lone", &[&[2], &[0]], &[]);
    let strict = run.topic("strict", &[&[0, 2]], &[("min.insync.replicas", "2")]);
    let two = |topic, partition| produce::request(topic, partition, batch(&[0, 1]).encode());
    run.call(2, &two(&topic, 0));
    run.call(0, &two(&strict, 0));
    let all = [topic.name.as_str(), &lone.name, &strict.name];

    run.side.kill(2);
    for broker in [0, 1] {
        let address = run.client().bootstrap_servers().split(',').nth(broker).expect("there are three");
        wait::equal("the live brokers", [0, 1], || wire::Client::new(address).brokers());
    }
    await_partition(run, &strict, 0, |state| state.isr_nodes.len() == 1);
    run.client().end_offset(&topic.name, 0);
    run.ask("metadata", 0, &metadata::request(&all));
    run.ask("partitions", 0, &metadata::describe_request(&all));
    run.ask("live brokers", 0, &DescribeClusterRequest::default());
    run.ask("all brokers", 0, &DescribeClusterRequest::default().with_include_fenced_brokers(true));

    run.ask("write to the new leader", 1, &two(&topic, 0));
    run.ask("write to its follower", 0, &two(&topic, 0));
    run.ask("write without a leader", 0, &two(&lone, 0));
    run.ask("the end of the dead leader's epoch", 1, &epoch_request(&topic, 0, 0));
    run.ask("too few replicas for acks all", 0, &two(&strict, 0));
    run.ask("too few replicas, with acks 1", 0, &two(&strict, 0).with_acks(1));
    run.ask("the high watermark stands still", 0, &list_request(&strict, 0, LATEST));
    fetch::ask(run, "between the high watermark and the end", 0, &fetch::request(&strict, &[(0, 3)]));

    run.ask("prefer the dead broker", 0, &elect(&topic, &[0]));
    run.ask("elect among no live replicas", 0, &elect(&lone, &[0]).with_election_type(UNCLEAN));
    let create = |topic| {
        CreateTopicsRequest::default()
            .with_topics(vec![topic])
            .with_timeout_ms(TIMEOUT_MS)
            .with_validate_only(true)
    };
    for (step, topic) in [
        ("create on the dead broker only", placed(&run.name("dead"), &[&[2]])),
        ("create with a replica for every broker", topics::sized(&run.name("wide"), 1, 3)),
    ] {
        let codes: Vec<i16> =
            run.call(0, &create(topic)).topics.iter().map(|topic| topic.error_code).collect();
        run.note(step, &codes);
    }

    run.ask("reassign to the dead broker", 0, &reassign(&lone, 1, Some(&[1, 2])));
    let state = await_partition(run, &lone, 1, |state| state.isr_nodes.len() == 2);
    run.note("a partition on the move", &state);
    run.ask("the reassignment in progress", 0, &list(&lone, &[1]));
    run.ask("cancel it", 0, &reassign(&lone, 1, None));
    let state = await_partition(run, &lone, 1, |state| state.replica_nodes.len() == 1);
    run.note("after cancelling", &state);

    run.side.restart(2);
    wait::equal("the live brokers", [0, 1, 2], || run.client().brokers());
    for (topic, partition, replicas) in [(&topic, 0, 3), (&topic, 1, 3), (&lone, 0, 1), (&strict, 0, 2)] {
        await_partition(run, topic, partition, |state| {
            state.isr_nodes.len() == replicas && state.leader_id >= 0.into()
        });
    }
    let mut reply = run.call(0, &metadata::request(&all));
    // Once a replica has rejoined, Kafka lists them in the order of a hash set.
    reply.topics.iter_mut().flat_map(|topic| &mut topic.partitions).for_each(|state| state.isr_nodes.sort());
    run.note("metadata once it is back", &reply);
    run.ask_until("the high watermark moves on", 0, &list_request(&strict, 0, LATEST), |reply| {
        reply.topics[0].partitions[0].offset == 4
    });
    run.ask("prefer it again", 0, &elect(&topic, &[0]));
    await_partition(run, &topic, 0, |state| state.leader_id == 2);
    run.client().end_offset(&topic.name, 0);
    fetch::ask(run, "it has every record", 2, &fetch::request(&topic, &[(0, 0)]));
}
