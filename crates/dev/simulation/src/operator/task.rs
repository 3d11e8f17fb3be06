//! One running reconcile, and its calls that are on their way.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use chrono::TimeDelta;
use noderepair_api::Time;
use noderepair_runtime::{RESYNC, Reconcile};
use rand::Rng;
use rand::seq::IteratorRandom;

use crate::backends::{Answer, Kind, Model, Request};
use crate::scenario::Lie;
use crate::world::World;
use crate::world::promises::Caller;

/// Just short of the time-out of a call to the API server or a provider.
const SLOWEST_MILLIS: i64 = 14_000;

pub struct Task {
    reconcile: Reconcile,
    woken: Arc<Flag>,
    caller: Caller,
    /// Each with the time at which it arrives.
    messages: Vec<(Time, Message)>,
    /// Since when it has waited for a lock, with no call of its own.
    queued_at: Option<Time>,
}

enum Message {
    Request {
        request: Request,
        sent_at: Time,
        answer_takes: TimeDelta,
    },
    Answer(Answer),
}

struct Flag(AtomicBool);

impl Wake for Flag {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Ordering::Relaxed);
    }
}

impl Task {
    pub fn new(reconcile: Reconcile, caller: Caller) -> Self {
        Self {
            reconcile,
            woken: Arc::new(Flag(true.into())),
            caller,
            messages: Vec::new(),
            queued_at: None,
        }
    }

    pub fn next_step(&self) -> Option<Time> {
        let woken = self.woken.0.load(Ordering::Relaxed).then(Time::default);
        woken.or_else(|| self.messages.iter().map(|(time, _)| *time).min())
    }

    pub fn is_calling(&self) -> bool {
        self.messages.iter().any(|(_, message)| {
            matches!(message, Message::Request { request, .. } if request.kind == Kind::Effect)
        })
    }

    /// Lets one message arrive, and the reconcile go on to its next call. Gives its result if it ends.
    pub fn step(
        &mut self,
        model: &Model,
        frozen_at: Option<Time>,
        world: &mut World,
    ) -> Option<Option<Duration>> {
        let now = world.now;
        let due = (0..self.messages.len()).filter(|index| self.messages[*index].0 <= now);
        if let Some(index) = due.choose(&mut world.rng) {
            let (_, message) = self.messages.remove(index);
            self.receive(message, frozen_at, world);
        }
        if !self.woken.0.swap(false, Ordering::Relaxed) {
            return None;
        }
        if let Some(queued_at) = self.queued_at.take() {
            self.caller.slowness += now - queued_at;
        }
        if world.lies(Lie::SlowCallsTakeNoTime) {
            model.state().now = now - self.caller.slowness;
        }
        let waker = Waker::from(self.woken.clone());
        let polled = self
            .reconcile
            .as_mut()
            .poll(&mut Context::from_waker(&waker));
        let requests = std::mem::take(&mut model.state().requests);
        requests.into_iter().for_each(|it| self.send(it, world));
        self.queued_at = self.messages.is_empty().then_some(now);
        // The resync would hide a lost wake-up, so it stands in only for what no watch reports on.
        let resync = self.caller.has_read_unwatched.then_some(RESYNC);
        match polled {
            Poll::Ready(requeue) => Some(requeue.into_iter().chain(resync).min()),
            Poll::Pending => None,
        }
    }

    fn send(&mut self, request: Request, world: &mut World) {
        let (mut there, mut back) = (TimeDelta::zero(), TimeDelta::zero());
        if let Kind::Local(duration) = request.kind {
            there = TimeDelta::milliseconds(duration.as_millis().try_into().unwrap_or_default());
        } else if !world.calm && world.rng.random_bool(world.scenario.slow_share) {
            there = TimeDelta::milliseconds(world.rng.random_range(500..=SLOWEST_MILLIS));
            self.caller.slowness += there;
            if request.kind != Kind::Read && world.rng.random_bool(0.5) {
                std::mem::swap(&mut there, &mut back);
            }
            world.log(format_args!(
                "{}: a call takes {there} there and {back} back",
                self.caller.name
            ));
        }
        let message = Message::Request {
            request,
            sent_at: world.now,
            answer_takes: back,
        };
        self.messages.push((world.now + there, message));
    }

    fn receive(&mut self, message: Message, frozen_at: Option<Time>, world: &mut World) {
        let (request, sent_at, answer_takes) = match message {
            Message::Answer(answer) => return answer(),
            Message::Request {
                request,
                sent_at,
                answer_takes,
            } => (request, sent_at, answer_takes),
        };
        // Whatever a deposed leader still sends, it decided on before it froze.
        self.caller.sent_at = Some(frozen_at.map_or(sent_at, |it| it.min(sent_at)));
        self.caller.is_deposed = frozen_at.is_some();
        world.late_calls += u64::from(frozen_at.is_some() && request.kind == Kind::Effect);
        std::mem::swap(&mut world.caller, &mut self.caller);
        let answer = (request.arrive)(world);
        std::mem::swap(&mut world.caller, &mut self.caller);
        if answer_takes.is_zero() {
            answer();
        } else {
            self.messages
                .push((world.now + answer_takes, Message::Answer(answer)));
        }
    }
}
