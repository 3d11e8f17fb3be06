//! What the API server has said to one drain's evictions.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use noderepair_api::{Duration, Time};

use crate::Pod;

/// With the first, that makes three evictions.
const MOST_RETURNS: usize = 2;
/// The longest gap between two evictions of a drain that is not reported as blocked.
const DEBOUNCE: Duration = Duration::seconds(1);

#[derive(Clone, Debug, PartialEq)]
pub enum Answer {
    Accepted,
    /// Worth asking again only once the circumstances differ, or at `retry_at`.
    Refused {
        circumstances: String,
        message: String,
        by_budget: bool,
        retry_at: Option<Time>,
    },
}

#[derive(Clone, Debug, Default)]
pub struct Answers {
    by_uid: HashMap<String, Answer>,
    debounce_until: Option<Time>,
    /// The UIDs of the pods that were there at first. Timestamps are too coarse to tell them by.
    original: Option<Arc<HashSet<String>>>,
    /// The origin of each pod that has come since, by UID, and which return of that origin it is.
    newcomers: HashMap<String, (String, usize)>,
    /// The last return that has been removed, by origin. Pods that came together count as one.
    returns: BTreeMap<String, usize>,
}

impl Answers {
    /// Takes in the node's pods as they are now.
    pub fn follow(&mut self, pods: &[Arc<Pod>]) {
        let present: HashSet<_> = pods.iter().map(|pod| &pod.id.uid).collect();
        self.by_uid.retain(|uid, _| present.contains(uid));
        let uids = || Arc::new(pods.iter().map(|pod| pod.id.uid.clone()).collect());
        let original = self.original.get_or_insert_with(uids);
        self.newcomers.retain(|uid, _| present.contains(uid));
        for pod in pods.iter().filter(|pod| !original.contains(&pod.id.uid)) {
            self.newcomers.entry(pod.id.uid.clone()).or_insert_with(|| {
                let origin = pod.origin();
                let number = self.returns.get(&origin).map_or(1, |last| last + 1);
                (origin, number)
            });
        }
    }

    pub(crate) fn is_original(&self, pod: &Pod) -> bool {
        (self.original.as_ref()).is_some_and(|it| it.contains(&pod.id.uid))
    }

    /// The origins whose pods keep coming back.
    pub fn returning(&self) -> impl Iterator<Item = &String> {
        let often = self
            .returns
            .iter()
            .filter(|(_, count)| **count >= MOST_RETURNS);
        often.map(|(origin, _)| origin)
    }

    pub fn note(&mut self, uid: &str, answer: Answer, now: Time) {
        if answer == Answer::Accepted && self.debounce_until.is_none_or(|until| now < until) {
            self.debounce_until = Some(now + DEBOUNCE);
        }
        if let (Answer::Accepted, Some((origin, number))) = (&answer, self.newcomers.get(uid)) {
            let last = self.returns.entry(origin.clone()).or_default();
            *last = *number.max(last);
        }
        self.by_uid.insert(uid.into(), answer);
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.by_uid.is_empty()
    }

    pub(crate) fn get(&self, uid: &str) -> Option<&Answer> {
        self.by_uid.get(uid)
    }

    /// Until when the drain moves faster than anybody could read what it waits for. One that has
    /// slowed down once stays so, or its reason would flip with every pod.
    pub fn debounce_until(&self, now: Time) -> Option<Time> {
        self.debounce_until.filter(|until| now < *until)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(milliseconds: i64) -> Time {
        Time::default() + chrono::Duration::milliseconds(milliseconds)
    }

    #[test]
    fn a_drain_is_debounced_from_its_first_eviction_until_its_first_long_gap() {
        let mut answers = Answers::default();
        let refusal = Answer::Refused {
            circumstances: String::new(),
            message: String::new(),
            by_budget: true,
            retry_at: None,
        };
        answers.note("a", refusal, at(0));
        assert_eq!(answers.debounce_until(at(0)), None);
        answers.note("a", Answer::Accepted, at(5000));
        answers.note("b", Answer::Accepted, at(5900));
        assert_eq!(answers.debounce_until(at(6800)), Some(at(6900)));
        answers.note("c", Answer::Accepted, at(6900));
        assert_eq!(answers.debounce_until(at(6900)), None);
    }
}
