//! Making text from outside safe to show.

/// The text on one line, with a blank for each character that could steer a terminal, forge a log
/// entry or reorder what is read.
pub fn printable(text: &str) -> String {
    text.replace(|it| !is_printable(it), " ")
}

fn is_printable(it: char) -> bool {
    let is_invisible = matches!(
        it,
        '\u{61c}' | '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}'
    );
    !it.is_control() && !is_invisible
}

/// Makes the text printable, and cuts it to at most `bytes`, marking the cut.
pub fn shorten(text: &str, bytes: usize) -> String {
    if text.len() <= bytes {
        return printable(text);
    }
    let kept = text.floor_char_boundary(bytes.saturating_sub(3));
    format!("{}...", printable(&text[..kept]))
}

/// [`shorten`], in place.
pub(crate) fn fit(text: &mut String, bytes: usize) {
    if text.len() > bytes || !text.chars().all(is_printable) {
        *text = shorten(text, bytes);
    }
}
