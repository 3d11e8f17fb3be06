//! Making a provider's words fit for a status, an Event or a log line.

use std::collections::HashSet;

use noderepair_api::printable;

const MAX_CHARS: usize = 300;
const MAX_EXAMINED_BYTES: usize = 8192;
/// Any run this long that a text shares with a secret is hidden, since an echo may be cut short or
/// escaped. It is the length of a bootstrap token's secret half.
const FRAGMENT_BYTES: usize = 16;
/// Shorter lines of user data, such as `fi`, would match ordinary words.
const MIN_LINE_BYTES: usize = 6;
/// That of a certificate key in hex. No name or ID is as long without a dash or a dot.
const MIN_KEY_BYTES: usize = 64;

/// One bounded, printable line, without the secrets or recognizable pieces of them.
pub(crate) fn scrub(text: &str, secrets: &[&str]) -> String {
    // Looks further than it shows, so that a secret at the edge is still recognized.
    let examined = &text[..text.floor_char_boundary(MAX_EXAMINED_BYTES + MIN_KEY_BYTES)];
    let mut hidden = vec![false; examined.len()];
    for secret in secrets {
        mark(examined, secret, &mut hidden);
        // A parser's complaint quotes what it was sent.
        let quoted = format!("{secret:?}");
        mark(examined, &quoted[1..quoted.len() - 1], &mut hidden);
    }
    mark_join_secrets(examined, &mut hidden);

    let line = redact(examined, &hidden, MAX_EXAMINED_BYTES);
    let line = line.split_whitespace().collect::<Vec<_>>().join(" ");
    match line.char_indices().nth(MAX_CHARS) {
        Some((end, _)) => format!("{}...", &line[..end]),
        None => line,
    }
}

/// The last lines of a log that fit in `most` bytes, printable, and without what could be a credential.
pub fn scrub_log(text: &str, most: usize) -> String {
    let (mut lines, mut size) = (Vec::new(), 0);
    for line in text.lines().rev() {
        let line = &line[..line.floor_char_boundary(MAX_EXAMINED_BYTES + MIN_KEY_BYTES)];
        let mut hidden = vec![false; line.len()];
        mark_join_secrets(line, &mut hidden);
        mark_logged_secrets(line, &mut hidden);
        let line = redact(line, &hidden, MAX_EXAMINED_BYTES) + "\n";
        size += line.len();
        if size > most {
            break;
        }
        lines.push(line);
    }
    lines.into_iter().rev().collect()
}

fn redact(text: &str, hidden: &[bool], most: usize) -> String {
    let mut shown = String::new();
    for (at, c) in text.char_indices().take_while(|(at, _)| *at < most) {
        if !hidden[at] {
            shown.push(c);
        } else if at == 0 || !hidden[at - 1] {
            shown.push_str("[redacted]");
        }
    }
    printable(&shown)
}

/// A console runs a token together with escape codes, and a k3s token need have no shape at all.
fn mark_logged_secrets(line: &str, hidden: &mut [bool]) {
    let is_token_half = |part: &[u8]| {
        part.iter()
            .all(|it| it.is_ascii_lowercase() || it.is_ascii_digit())
    };
    for (at, window) in line.as_bytes().windows(23).enumerate() {
        if window[6] == b'.' && is_token_half(&window[..6]) && is_token_half(&window[7..]) {
            hidden[at..at + 23].fill(true);
        }
    }
    let lower = line.to_ascii_lowercase();
    for label in ["token", "password", "secret", "certificate-key"] {
        for (at, _) in lower.match_indices(label) {
            let rest = &line[at + label.len()..];
            let is_flag = lower[..at].ends_with('-') && rest.starts_with([' ', '\'', '"']);
            if is_flag || rest.trim_start_matches(['"', '\'']).starts_with(['=', ':']) {
                let value = rest.trim_start_matches(['=', ':', ',', ' ', '"', '\'']);
                let start = line.len() - value.len();
                hidden[start..start + value.find(char::is_whitespace).unwrap_or(value.len())]
                    .fill(true);
            }
        }
    }
}

fn mark(text: &str, secret: &str, hidden: &mut [bool]) {
    let fragments: HashSet<_> = secret.as_bytes().windows(FRAGMENT_BYTES).collect();
    for (at, window) in text.as_bytes().windows(FRAGMENT_BYTES).enumerate() {
        if fragments.contains(window) {
            hidden[at..at + FRAGMENT_BYTES].fill(true);
        }
    }
    let lines = secret.lines().map(str::trim);
    let lines = lines.filter(|line| line.len() >= MIN_LINE_BYTES);
    for piece in lines.chain([secret]) {
        for (at, _) in text.match_indices(piece) {
            hidden[at..at + piece.len()].fill(true);
        }
    }
}

/// A provider may quote user data long after the launch, when no caller has it at hand. So what
/// lets a machine join is also known by its shape.
fn mark_join_secrets(text: &str, hidden: &mut [bool]) {
    for (at, word) in words(text, ".-") {
        let parts = word.trim_matches('.').split('.');
        if parts.map(str::len).eq([6, 16]) && !word.contains('-') {
            hidden[at..at + word.len()].fill(true);
        }
    }
    // A certificate key, user data in base64, or a k3s token, whose password follows its hash.
    for (at, word) in words(text, "+/") {
        let has = |class: fn(&u8) -> bool| word.as_bytes().iter().any(class);
        if word.len() >= MIN_KEY_BYTES && has(u8::is_ascii_digit) && has(u8::is_ascii_alphabetic) {
            let length = text[at..].find(char::is_whitespace);
            hidden[at..length.map_or(text.len(), |it| at + it)].fill(true);
        }
    }
}

/// Each run of ASCII letters, digits and `others`, with its offset.
fn words<'a>(text: &'a str, others: &'a str) -> impl Iterator<Item = (usize, &'a str)> {
    let words = text.split(|it: char| !it.is_ascii_alphanumeric() && !others.contains(it));
    words.map(|word| (word.as_ptr().addr() - text.as_ptr().addr(), word))
}

#[cfg(test)]
mod tests {
    use noderepair_fuzz::{assert_tame, check, text};

    use super::*;

    #[test]
    fn a_log_keeps_its_last_lines_and_loses_its_tokens() {
        for (log, shown) in [
            (
                "kubeadm join --token abcdef.0123456789abcdef --v=2",
                "kubeadm join --token [redacted] --v=2",
            ),
            ("[0mabcdef.0123456789abcdef", "[0m[redacted]"),
            ("+ K3S_TOKEN=hunter2 sh", "+ K3S_TOKEN=[redacted] sh"),
            ("token: hunter2", "token: [redacted]"),
            ("['--token', 'hunter2']", "['--token', '[redacted]"),
            ("the token has expired", "the token has expired"),
        ] {
            assert_eq!(scrub_log(log, 100).trim_end(), shown);
        }
        assert_eq!(scrub_log("one\r\ntwo\r\nthree", 10), "two\nthree\n");
    }

    #[test]
    fn text_becomes_one_bounded_printable_line() {
        assert_eq!(scrub("a\r\n\x1b[0m\u{202e}b", &[""]), "a [0m b");
        assert_eq!(scrub(&"€".repeat(9000), &[]), "€".repeat(300) + "...");
    }

    #[test]
    fn a_secret_is_hidden_whole_cut_short_or_escaped() {
        let data = "#cloud-config\npw: hush\ntoken: abcdef.0123456789abcdef\n";
        assert_eq!(scrub("bad key s3c", &["s3c"]), "bad key [redacted]");
        assert_eq!(scrub(&format!("in {data}!"), &[data]), "in [redacted]!");
        assert_eq!(
            scrub("near 'abcdef.0123456789a'", &[data]),
            "near '[redacted]'"
        );
        let escaped = scrub(&format!("{data:?}"), &[data]);
        assert_eq!(escaped, r#""[redacted]""#);
    }

    #[test]
    fn a_secret_that_straddles_the_length_limit_leaves_no_prefix() {
        let text = format!("{}hushhushhush", "x".repeat(MAX_CHARS - 4));
        assert!(!scrub(&text, &["hushhushhush"]).contains("hush"));
    }

    #[test]
    fn no_text_around_a_secret_or_within_it_lets_it_through() {
        check((text(), text(), text()), |(before, inner, after)| {
            let secret = format!("hush{inner}hush");
            for echo in [secret.clone(), format!("{secret:?}")] {
                let shown = scrub(&format!("{before}{echo}{after}"), &[&secret]);
                assert_tame(&shown);
                assert!(!shown.contains("hush"), "{shown}");
            }
        });
        let far = format!("{}hushhush", " ".repeat(MAX_EXAMINED_BYTES - 6));
        assert_eq!(scrub(&far, &["hushhush"]), "[redacted]");
    }

    #[test]
    fn what_lets_a_machine_join_is_hidden_without_being_known() {
        let key = "0123456789abcdef".repeat(4);
        for secret in [
            "abcdef.0123456789abcdef",
            &key,
            &format!("K10{key}::server:hush"),
            &"I2Nsb3VkLWNvbmZpZwp0b2tlbjog".repeat(3),
        ] {
            assert_eq!(scrub(&format!("é {secret} b"), &[]), "é [redacted] b");
        }
        for harmless in [
            "server 0b1f6c1e-5a52-4d0e-9d5b-3f1c2a7e8a10 in /redfish/v1/Systems/System.Embedded.1",
            "prod01.workersfrankfurt-x7k2p at worker.examplecompanyab.example",
        ] {
            assert_eq!(scrub(harmless, &[]), harmless);
        }
    }
}
