//! What the API server has said to one drain's evictions.

use std::collections::HashMap;

use noderepair_api::{Duration, Time};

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
}

impl Answers {
    pub fn note(&mut self, uid: &str, answer: Answer, now: Time) {
        if answer == Answer::Accepted && self.debounce_until.is_none_or(|until| now < until) {
            self.debounce_until = Some(now + DEBOUNCE);
        }
        self.by_uid.insert(uid.into(), answer);
    }

    pub(crate) fn get(&self, uid: &str) -> Option<&Answer> {
        self.by_uid.get(uid)
    }

    pub(crate) fn retain(&mut self, present: impl Fn(&str) -> bool) {
        self.by_uid.retain(|uid, _| present(uid));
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
