//! Bad input for property tests. Every run tries the same cases, unless `PROPTEST_RNG_SEED` or
//! `PROPTEST_CASES` asks for others.

#![warn(missing_docs)]
#![allow(clippy::panic, reason = "a failed property fails its test")]

mod document;
mod text;

use proptest::strategy::ValueTree;
use proptest::test_runner::{Config, RngSeed, TestRunner};

pub use document::{Damage, damage, damaged};
pub use proptest::collection::vec;
pub use proptest::prelude::{Strategy, any};
pub use text::{mutated, text};

/// Runs `property` on each case, and panics with the smallest input on which it does.
#[track_caller]
pub fn check<S: Strategy>(input: S, property: impl Fn(S::Value)) {
    let outcome = runner().run(&input, |value| {
        property(value);
        Ok(())
    });
    if let Err(failure) = outcome {
        panic!("{failure}");
    }
}

/// Cases for a test that has to await, and so goes without shrinking.
pub fn samples<S: Strategy>(input: S, count: usize) -> Vec<S::Value> {
    let mut runner = runner();
    let sample = |_| match input.new_tree(&mut runner) {
        Ok(tree) => tree.current(),
        Err(reason) => panic!("{reason}"),
    };
    (0..count).map(sample).collect()
}

/// Panics unless `text` is one short line that cannot steer a terminal or forge a log entry.
#[track_caller]
pub fn assert_tame(text: &str) {
    let steers = |it: char| it.is_control() || "\u{200b}\u{2028}\u{202e}".contains(it);
    assert!(!text.contains(steers), "{text:?} is not one plain line");
    assert!(text.chars().count() <= 1000, "{text:?} is too long");
}

fn runner() -> TestRunner {
    let mut config = Config {
        failure_persistence: None,
        ..Config::default()
    };
    if config.rng_seed == RngSeed::Random {
        config.rng_seed = RngSeed::Fixed(1);
    }
    TestRunner::new(config)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cases_repeat_and_are_both_sound_and_broken() {
        let cases = samples(mutated(&["90s"]), 200);
        assert_eq!(cases, samples(mutated(&["90s"]), 200));
        assert!(cases.iter().any(|it| it == "90s"));
        assert!(cases.iter().filter(|it| *it != "90s").count() > 100);
    }

    #[test]
    #[should_panic(expected = "is not one plain line")]
    fn text_that_is_passed_on_raw_is_caught() {
        check(text(), |text| assert_tame(&text));
    }
}
