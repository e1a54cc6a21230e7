//! What stands behind a [`Call`]. A worker reuses one for as long as no handler keeps hold of it.

use std::sync::{Arc, OnceLock};

use super::context::Context;
use super::tenure::Tenure;
use super::ticket::Ticket;
use crate::ack::Acknowledgment;
use crate::codec::States;
use crate::handler::CallSource;
use crate::policy::span::{Span, Spans};
use crate::policy::work::Tries;
use crate::record::TopicName;
use crate::template::KafkaTemplate;

pub(super) struct Delivery {
    context: Arc<Context>,
    /// Apart from the rest, because an acknowledgment that is kept must not keep the app's state.
    pub(super) ticket: Arc<Ticket>,
    /// The template of the job's transaction, if it has one.
    transaction: Option<KafkaTemplate>,
    /// Set once the handler has asked for one.
    template: OnceLock<KafkaTemplate>,
}

impl Delivery {
    pub(super) fn new(
        context: &Arc<Context>,
        tenure: &Arc<Tenure>,
        spans: Spans,
        tries: Tries,
        transaction: Option<KafkaTemplate>,
    ) -> Arc<Self> {
        let ticket = Arc::new(Ticket::new(Arc::clone(tenure), spans, tries, transaction.is_some()));
        Arc::new(Self { context: Arc::clone(context), ticket, transaction, template: OnceLock::new() })
    }

    pub(super) fn may_have_sent(&self) -> bool {
        self.template.get().is_some()
    }

    /// Turns the delivery of one record of `run` into that of another, in place if nobody else has it.
    #[inline]
    pub(super) fn move_to(self: &mut Arc<Self>, run: &Span, index: usize) {
        if let Some(delivery) = Arc::get_mut(self)
            && let Some(ticket) = Arc::get_mut(&mut delivery.ticket)
        {
            ticket.spans[0].point_at(run, index);
            ticket.reset();
            delivery.template.take();
        } else {
            *self = Self::new(
                &self.context,
                &self.ticket.tenure,
                [run.one(index)].into(),
                self.ticket.tries,
                self.transaction.clone(),
            );
        }
    }
}

impl CallSource for Delivery {
    fn spans(&self) -> &[Span] {
        &self.ticket.spans
    }

    fn attempt(&self) -> u32 {
        let ticket = &self.ticket;
        self.context.attempts_made(ticket.spans[0].get(0), ticket.tenure.hops, ticket.tries).saturating_add(1)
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
            self.ticket.sends.get_or_init(|| sends);
            template
        });
        scoped.clone()
    }

    fn send_to(&self) -> Option<&TopicName> {
        self.context.settings.send_to.as_ref()
    }

    fn acknowledgment(&self) -> Acknowledgment {
        Arc::clone(&self.ticket).issue()
    }
}
