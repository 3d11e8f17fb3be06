//! Saying that a provider does not have what a spec names.

use crate::http::scrub;

const MOST_LISTED: usize = 12;

/// `what` is such as "Hetzner has no location". The `valid` names are fit to show.
pub(crate) fn no_such(what: &str, value: &str, field: &str, valid: &[String]) -> String {
    let mistake = format!("{what} \"{}\" ({field})", scrub(value, &[]));
    match valid.len() {
        1..=MOST_LISTED => format!("{mistake}, only {}.", valid.join(", ")),
        _ => format!("{mistake}."),
    }
}
