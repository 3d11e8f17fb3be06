//! The bounds of a list that takes many requests, each of which may be slow and large.

use std::time::{Duration, Instant};

const LONGEST: Duration = Duration::from_secs(300);
const MOST_ENTRIES: usize = 20_000;

pub(crate) struct Pages {
    started: Instant,
    most: usize,
    read: usize,
}

impl Pages {
    pub fn at_most(most: usize) -> Self {
        Self {
            started: Instant::now(),
            most,
            read: 0,
        }
    }

    /// Allows one more request, or says why not. Part of a list would make the rest look gone, so
    /// the caller must then fail.
    pub fn advance(&mut self, entries: usize) -> Result<(), String> {
        let limit = if self.read == self.most {
            format!("{} pages", self.most)
        } else if entries > MOST_ENTRIES {
            format!("{MOST_ENTRIES} entries")
        } else if self.started.elapsed() > LONGEST {
            format!("{} s", LONGEST.as_secs())
        } else {
            self.read += 1;
            return Ok(());
        };
        Err(format!("the list had not ended after {limit}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_ends_at_whichever_bound_it_meets_first() {
        let mut pages = Pages::at_most(2);
        assert!(
            pages
                .advance(20_001)
                .unwrap_err()
                .ends_with("20000 entries")
        );
        assert_eq!((pages.advance(0), pages.advance(20_000)), (Ok(()), Ok(())));
        assert!(pages.advance(0).unwrap_err().ends_with("2 pages"));

        let mut slow = Pages::at_most(2);
        slow.started -= LONGEST + Duration::from_secs(1);
        assert!(slow.advance(0).unwrap_err().ends_with("300 s"));
    }
}
