//! The messages that wait for one destination, and how a storm of them becomes few. No I/O and no clock.

use std::collections::VecDeque;

use noderepair_api::{Duration, Time};

use crate::message::{self, Event, Message};

/// How many requests may go in any minute before messages are folded.
const EACH_MINUTE: usize = 8;
const MINUTE: Duration = Duration::minutes(1);
const MOST_WAITING: usize = 1000;

#[derive(Default)]
pub struct Outbox {
    waiting: Vec<Message>,
    dropped: usize,
    sent_at: VecDeque<Time>,
    /// How many batches in a row have been folded.
    folds: u32,
}

impl Outbox {
    pub fn push(&mut self, message: Message) {
        self.waiting.push(message);
        if self.waiting.len() > MOST_WAITING {
            let routine = self
                .waiting
                .iter()
                .position(|it| it.event != Event::NeedsPerson);
            self.waiting.remove(routine.unwrap_or_default());
            self.dropped += 1;
        }
    }

    /// What to send now, and how long to pause afterwards.
    pub fn take(&mut self, now: Time) -> (Vec<Message>, Duration) {
        self.sent_at.retain(|it| now < *it + MINUTE);
        let mut batch = std::mem::take(&mut self.waiting);
        let is_storm = !batch.is_empty() && self.sent_at.len() + batch.len() > EACH_MINUTE;
        self.folds = if is_storm { self.folds + 1 } else { 0 };
        if is_storm && batch.len() > 1 {
            batch = vec![message::fold(batch, std::mem::take(&mut self.dropped))];
        }
        // The minute's allowance is spent, so that a storm's stragglers are folded too.
        let spent = if is_storm { EACH_MINUTE } else { batch.len() };
        self.sent_at.extend(std::iter::repeat_n(now, spent));
        let pause = Duration::seconds(if is_storm { 2 << self.folds.min(5) } else { 0 });
        (batch, pause.min(MINUTE))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The texts that are sent, if this many messages come in each second.
    fn sent(arrivals: impl Fn(i64) -> usize) -> Vec<String> {
        let (mut outbox, mut free_at, mut sent) = (Outbox::default(), Time::default(), Vec::new());
        for second in 0..600 {
            let now = Time::default() + Duration::seconds(second);
            (0..arrivals(second)).for_each(|_| outbox.push(Message::default()));
            if now >= free_at && !outbox.waiting.is_empty() {
                let (batch, pause) = outbox.take(now);
                sent.extend(batch.into_iter().map(|it| it.text));
                free_at = now + pause;
            }
        }
        sent
    }

    #[test]
    fn a_trickle_is_sent_as_it_comes_and_a_storm_in_few_messages() {
        assert_eq!(sent(|second| usize::from(second % 20 == 0)), [""; 30]);
        assert!(sent(|_| 5).len() <= 20);
        let burst = sent(|second| if second == 0 { 5000 } else { 0 });
        assert!(
            matches!(&burst[..], [only] if only.starts_with("5000 messages in one")),
            "{burst:?}"
        );
    }
}
