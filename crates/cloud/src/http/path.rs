//! Paths in which a name stays one segment, whatever it holds.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'.')
    .remove(b'_')
    .remove(b'~');

/// `None` for a segment that would name its parent, which no escaping prevents.
pub(crate) fn path_of(segments: &[&str]) -> Option<String> {
    let escape = |segment: &&str| {
        let is_name = !matches!(*segment, "" | "." | "..");
        is_name.then(|| utf8_percent_encode(segment, ESCAPED).to_string())
    };
    let escaped: Option<Vec<_>> = segments.iter().map(escape).collect();
    Some(escaped?.join("/"))
}

#[cfg(test)]
mod tests {
    use noderepair_fuzz::{check, text};
    use percent_encoding::percent_decode_str;
    use reqwest::Url;

    use super::*;

    #[test]
    fn any_name_arrives_as_its_own_segment() {
        check(text(), |name| {
            let Some(path) = path_of(&["stacks", &name, "resources"]) else {
                return assert!(["", ".", ".."].contains(&name.as_str()));
            };
            let url = Url::parse(&format!("https://cloud.example/v1/{path}")).unwrap();
            let decode = |it| percent_decode_str(it).decode_utf8().unwrap();
            let segments: Vec<_> = url.path_segments().unwrap().map(decode).collect();
            assert_eq!(segments, ["v1", "stacks", &name, "resources"]);
            assert_eq!((url.query(), url.fragment()), (None, None));
        });
    }
}
