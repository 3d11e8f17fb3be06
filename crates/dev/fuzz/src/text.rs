//! Text that means something to a shell, YAML, a URL, a selector or a terminal.

use proptest::prelude::*;
use proptest::sample::{Index, select};

/// None names a scheme, so that no case can lead a client to another host.
#[rustfmt::skip]
const PIECES: &[&str] = &[
    // Shells and command lines.
    " ", "'", "\"", "\\", "`", "$(x)", "${x}", ";", "|", "&", "*", "-", "--force",
    // YAML, in both of its versions, and XML.
    ": ", ":", " #", "- ", "? ", "{", "}", "[", "]", "&a ", "*a", "!!", "---", "...", "<<", ">", "~",
    "null", "no", "On", "true", "0x1f", "017", "1_000", "1:30", "1e3", ".inf", "2001-01-01", "<", "&amp;",
    // URLs and selectors.
    "/", ".", "..", "../", "?", "#", "%", "%2e", "%2F", "@", "=", "!=", ",", "+", " in (",
    // Terminals and logs.
    "\n", "\r\n", "\t", "\0", "\x1b[2J", "\x7f", "\u{85}", "\u{9b}", "\u{a0}", "\u{200b}",
    "\u{2028}", "\u{202e}", "\u{feff}", "\u{fffe}",
    // Widths and sizes.
    "é", "İ", "€", "🦀", "0", "1", "-1", "65536", "4294967296", "99999999999999999999",
];

fn piece() -> impl Strategy<Value = String> {
    prop_oneof![
        24 => select(PIECES).prop_map(String::from),
        6 => select(&["a", "node", "X7"][..]).prop_map(String::from),
        2 => any::<char>().prop_map(String::from),
        1 => select(&["x", "[", "é ", "9"][..]).prop_map(|it| it.repeat(300)),
    ]
}

/// Any text, most of it dangerous somewhere.
pub fn text() -> impl Strategy<Value = String> {
    prop::collection::vec(piece(), 0..6).prop_map(|pieces| pieces.concat())
}

/// One of the `valid` texts after a few insertions, cuts and repeats, or now and then any text.
pub fn mutated<T: AsRef<str>>(valid: &[T]) -> impl Strategy<Value = String> + use<T> {
    let valid: Vec<String> = valid.iter().map(|it| it.as_ref().into()).collect();
    let edit = (any::<Index>(), 0..12_usize, 0..4_u8, piece());
    let edited = (select(valid), prop::collection::vec(edit, 0..4));
    let edited = edited.prop_map(|(mut text, edits)| {
        for (at, length, kind, piece) in edits {
            let start = text.floor_char_boundary(at.index(text.len() + 1));
            let span = start..text.floor_char_boundary(start + length);
            let replacement = match kind {
                0 => String::new(),
                1 => text[span.clone()].repeat(2),
                2 => piece,
                _ => piece + &text[span.clone()],
            };
            text.replace_range(span, &replacement);
        }
        text
    });
    prop_oneof![7 => edited, 1 => text()]
}
