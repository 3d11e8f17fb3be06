//! A Node's labels, packed into one string.

use std::collections::BTreeMap;
use std::fmt;

/// A map of strings takes three times the memory, and labels are most of what is kept of a Node.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Labels {
    /// Each key and then its value, in the order of the keys.
    text: Box<str>,
    /// The lengths of each key and its value.
    lengths: Box<[(usize, usize)]>,
}

impl Labels {
    pub fn get(&self, key: &str) -> Option<&str> {
        let found = self.iter().find(|(known, _)| *known == key);
        found.map(|(_, value)| value)
    }

    pub fn contains_key(&self, key: &str) -> bool {
        self.get(key).is_some()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.lengths.iter().scan(&*self.text, |rest, lengths| {
            let (key, after) = rest.split_at_checked(lengths.0)?;
            let (value, after) = after.split_at_checked(lengths.1)?;
            *rest = after;
            Some((key, value))
        })
    }

    pub fn to_map(&self) -> BTreeMap<String, String> {
        self.iter()
            .map(|(key, value)| (key.into(), value.into()))
            .collect()
    }
}

/// Of two values for one key, the later stands.
impl<K: AsRef<str>, V: AsRef<str>> FromIterator<(K, V)> for Labels {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(pairs: I) -> Self {
        let mut pairs: Vec<_> = pairs.into_iter().collect();
        // The sort is stable, and the first of each key is kept.
        pairs.reverse();
        pairs.sort_by(|a, b| a.0.as_ref().cmp(b.0.as_ref()));
        pairs.dedup_by(|a, b| a.0.as_ref() == b.0.as_ref());
        let lengths: Box<[_]> = (pairs.iter())
            .map(|(key, value)| (key.as_ref().len(), value.as_ref().len()))
            .collect();
        let mut text = String::with_capacity(lengths.iter().map(|it| it.0 + it.1).sum());
        for (key, value) in &pairs {
            text.extend([key.as_ref(), value.as_ref()]);
        }
        Self {
            text: text.into(),
            lengths,
        }
    }
}

impl fmt::Debug for Labels {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_map().entries(self.iter()).finish()
    }
}

#[cfg(test)]
mod tests {
    use noderepair_fuzz::{check, vec};

    use super::*;

    #[test]
    fn packed_labels_read_as_a_map_of_the_same_pairs() {
        let word = || (0..5_usize, 0..5_usize);
        check(vec((word(), word()), 0..8), |pairs| {
            let parts = ["", "a", "b", "=", "é"];
            let word = |(first, second): (usize, usize)| [parts[first], parts[second]].concat();
            let pairs = pairs.iter().map(|(key, value)| (word(*key), word(*value)));
            let (labels, map): (Labels, BTreeMap<_, _>) =
                (pairs.clone().collect(), pairs.collect());
            assert_eq!(labels.to_map(), map);
            assert_eq!(labels, map.iter().rev().collect());
            for key in parts {
                assert_eq!(labels.get(key), map.get(key).map(String::as_str));
            }
        });
    }
}
