//! What stands behind a [`Call`]. A worker reuses one for as long as no handler keeps hold of it.

use std::sync::{Arc, OnceLock};

use super::ack_state::AckState;
use super::assigned_partition::AssignedPartition;
use super::context::Context;
use crate::ack::Acknowledgment;
use crate::codec::States;
use crate::handler::CallSource;
use crate::policy::record_slice::{RecordSlice, RecordSlices};
use crate::policy::work::Tries;
use crate::producer::KafkaTemplate;
use crate::record::TopicName;

pub(crate) struct Delivery {
    context: Arc<Context>,
    /// Apart from the rest, because an acknowledgment that is kept must not keep the app's state.
    pub(crate) ack_state: Arc<AckState>,
    /// The template of the job's transaction, if it has one.
    transaction: Option<KafkaTemplate>,
    /// Set once the handler has asked for one.
    template: OnceLock<KafkaTemplate>,
}

impl Delivery {
    pub(crate) fn new(
        context: &Arc<Context>,
        assigned: &Arc<AssignedPartition>,
        slices: RecordSlices,
        tries: Tries,
        transaction: Option<KafkaTemplate>,
    ) -> Arc<Self> {
        let ack_state = Arc::new(AckState::new(Arc::clone(assigned), slices, tries, transaction.is_some()));
        Arc::new(Self { context: Arc::clone(context), ack_state, transaction, template: OnceLock::new() })
    }

    pub(crate) fn may_have_sent(&self) -> bool {
        self.template.get().is_some()
    }

    /// Turns the delivery of one record of `run` into that of another, in place if nobody else has it.
    #[inline]
    pub(crate) fn move_to(self: &mut Arc<Self>, run: &RecordSlice, index: usize) {
        if let Some(delivery) = Arc::get_mut(self)
            && let Some(ack_state) = Arc::get_mut(&mut delivery.ack_state)
        {
            ack_state.slices[0].point_at(run, index);
            ack_state.reset();
            delivery.template.take();
        } else {
            *self = Self::new(
                &self.context,
                &self.ack_state.assigned,
                [run.one(index)].into(),
                self.ack_state.tries,
                self.transaction.clone(),
            );
        }
    }
}

impl CallSource for Delivery {
    fn slices(&self) -> &[RecordSlice] {
        &self.ack_state.slices
    }

    fn attempt(&self) -> u32 {
        let ack_state = &self.ack_state;
        self.context
            .attempts_made(ack_state.slices[0].get(0), ack_state.assigned.hops, ack_state.tries)
            .saturating_add(1)
    }

    fn states(&self) -> &States {
        &self.context.states
    }

    fn template(&self) -> KafkaTemplate {
        let scoped = self.template.get_or_init(|| {
            if let Some(transaction) = &self.transaction {
                return transaction.clone();
            }
            let (template, sends) = self.context.template.scoped();
            self.ack_state.sends.get_or_init(|| sends);
            template
        });
        scoped.clone()
    }

    fn send_to(&self) -> Option<&TopicName> {
        self.context.settings.send_to.as_ref()
    }

    fn acknowledgment(&self) -> Acknowledgment {
        Arc::clone(&self.ack_state).issue()
    }
}
