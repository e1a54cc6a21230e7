//! Which letters have been replayed, one bit each, in a compacted topic.
//!
//! A group's committed offset cannot serve: a filtered replay would move it past letters left out, and it expires.
//! A record's key is `<topic> <topic id> <partition> <block>`, and its value is the bitmap of that block of offsets.

use std::collections::{BTreeSet, HashMap};

use anyhow::{Context, Result, ensure};

use crate::admin::Admin;
use crate::cli::scan::Scan;
use crate::cli::selection;
use crate::client::admin::TopicLayouts;
use crate::codec::Tombstone;
use crate::config::{KafkaConfig, NewTopic};
use crate::producer::KafkaTemplate;
use crate::record::{ProducerRecord, RawRecord, TopicName};

const BLOCK_OFFSETS: i64 = 4096;

type Bitmap = [u8; BLOCK_OFFSETS as usize / 8];

/// A dead-letter topic, a partition and a block.
type Block = (TopicName, i32, i64);

pub(super) struct ReplayJournal {
    topic: TopicName,
    /// Each dead-letter topic's id. It is part of the key, so a recreated topic starts with nothing replayed.
    ids: HashMap<TopicName, String>,
    blocks: HashMap<Block, Bitmap>,
}

impl ReplayJournal {
    /// Reads what `topic` says about `letters`. If it does not exist, nothing has been replayed.
    pub(super) async fn read(
        config: &KafkaConfig,
        admin: &Admin,
        topic: &TopicName,
        letters: &TopicLayouts,
    ) -> Result<Self> {
        let ids = letters
            .iter()
            .map(|(name, layout)| (name.clone(), format!("{:032x}", layout.id.map_or(0, |id| id.0))));
        let mut journal = Self { topic: topic.clone(), ids: ids.collect(), blocks: HashMap::new() };
        let read = async {
            let partitions = selection::partitions(&admin.layouts(std::slice::from_ref(topic)).await?);
            let mut scan = Scan::start(config, admin, &partitions, 0..i64::MAX).await?;
            while let Some(entries) = scan.next().await? {
                entries.iter().for_each(|entry| _ = journal.merge(entry));
            }
            anyhow::Ok(())
        };
        read.await.with_context(|| format!("cannot read the journal of replays, `{topic}`"))?;
        Ok(journal)
    }

    /// Merges an entry into the bitmaps. Returns `None` for an entry about another topic.
    fn merge(&mut self, entry: RawRecord<'_>) -> Option<()> {
        let mut fields = str::from_utf8(entry.key()?).ok()?.split(' ');
        let (topic, id) = self.ids.get_key_value(fields.next()?)?;
        fields.next().filter(|written| written == id)?;
        let block = (topic.clone(), fields.next()?.parse().ok()?, fields.next()?.parse().ok()?);
        let written: &Bitmap = entry.value()?.try_into().ok()?;
        self.bitmap(block).iter_mut().zip(written).for_each(|(known, written)| *known |= written);
        Some(())
    }

    pub(super) fn has(&self, letter: RawRecord<'_>) -> bool {
        let (block, byte, bit) = place(letter);
        self.blocks.get(&block).is_some_and(|bitmap| bitmap[byte] & bit != 0)
    }

    /// Creates the topic if necessary, and checks that it is writable before any letter is sent.
    pub(super) async fn prepare(
        &self,
        config: &KafkaConfig,
        admin: &Admin,
        template: &KafkaTemplate,
    ) -> Result<()> {
        let prepare = async {
            let topic = NewTopic::new(&self.topic).partitions(1).config("cleanup.policy", "compact");
            admin.partitions_of(&topic, config.creates_topics()).await?;
            let policy = admin.setting(&self.topic, "cleanup.policy").await?;
            ensure!(
                policy.is_none_or(|policy| policy == "compact"),
                "its cleanup.policy is not `compact`, so it would forget"
            );
            anyhow::Ok(template.send_keyed(&self.topic, "probe", Tombstone).await?)
        };
        prepare
            .await
            .map(drop)
            .with_context(|| format!("cannot keep the journal of replays in `{}`", self.topic))
    }

    /// Returns once the cluster has stored that these letters have been replayed.
    pub(super) async fn record(&mut self, letters: &[RawRecord<'_>], template: &KafkaTemplate) -> Result<()> {
        let mut changed = BTreeSet::new();
        for (block, byte, bit) in letters.iter().copied().map(place) {
            self.bitmap(block.clone())[byte] |= bit;
            changed.insert(block);
        }
        let entries = changed.iter().map(|block @ (topic, partition, number)| {
            let key = format!("{topic} {} {partition} {number}", self.ids[topic]);
            ProducerRecord::new(&self.topic, self.blocks[block]).key(key)
        });
        let stored = template.send_all(entries).await;
        stored
            .map(drop)
            .with_context(|| format!("{} letters were sent, and the journal does not know", letters.len()))
    }

    fn bitmap(&mut self, block: Block) -> &mut Bitmap {
        self.blocks.entry(block).or_insert([0; _])
    }
}

/// A letter's block, and its byte and bit in that block's bitmap.
fn place(letter: RawRecord<'_>) -> (Block, usize, u8) {
    let (number, index) =
        (letter.offset() / BLOCK_OFFSETS, letter.offset().rem_euclid(BLOCK_OFFSETS) as usize);
    ((letter.topic().clone(), letter.partition(), number), index / 8, 1 << (index % 8))
}
