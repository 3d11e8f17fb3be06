//! Almost any bytes decode as protobuf, so an answer is believed only if etcd could have given it.

use std::collections::BTreeSet;

use crate::wire;

/// Of members, and of their client URLs together, each of which may cost a time-out.
const MOST_LISTED: usize = 64;
/// Room for the longest node name, and what k3s adds to it.
const LONGEST_TEXT: usize = 300;

pub fn status(mut status: wire::Status) -> Result<wire::Status, String> {
    if status.header.cluster_id == 0 || status.header.member_id == 0 {
        return Err("its answer does not say which member it is".into());
    }
    status.version = one_line(&status.version);
    Ok(status)
}

/// The members as `speaker` listed them. An empty list would make every member look removed, and a
/// repeated member would vote twice.
pub fn members(mut members: Vec<wire::Member>, speaker: u64) -> Result<Vec<wire::Member>, String> {
    let urls: usize = members.iter().map(|it| it.client_urls.len()).sum();
    if members.len().max(urls) > MOST_LISTED {
        return Err(format!("it lists over {MOST_LISTED} members or URLs"));
    }
    let ids: BTreeSet<u64> = members.iter().map(|it| it.id).collect();
    if !ids.contains(&speaker) {
        return Err("it is missing from its own list of members".into());
    }
    if ids.len() < members.len() || ids.contains(&0) {
        return Err("it lists a member twice, or one without an ID".into());
    }
    for member in &mut members {
        let urls = member.peer_urls.iter_mut().chain(&mut member.client_urls);
        for text in urls.chain([&mut member.name]) {
            *text = one_line(text);
        }
    }
    Ok(members)
}

/// Fit for a status or a log. Whatever can match a node or be dialled is ASCII, and stays as it is.
pub fn one_line(text: &str) -> String {
    let shown = |it: char| match it {
        ' '..='~' => it,
        _ => char::REPLACEMENT_CHARACTER,
    };
    text.chars().take(LONGEST_TEXT).map(shown).collect()
}

#[cfg(test)]
mod tests {
    use noderepair_fuzz::{any, assert_tame, check, text, vec};
    use prost::Message;

    use super::*;

    #[test]
    fn a_list_that_passes_names_its_speaker_once_and_is_fit_to_show() {
        let flips = vec((any::<usize>(), any::<u8>()), 0..3);
        check((vec(text(), 1..4), flips), |(names, flips)| {
            let member = |(name, id): (String, u64)| wire::Member {
                id,
                peer_urls: vec![name.clone()],
                name,
                ..wire::Member::default()
            };
            let list = wire::MemberList {
                members: names.into_iter().zip(1..).map(member).collect(),
                ..wire::MemberList::default()
            };
            let mut bytes = list.encode_to_vec();
            for (at, byte) in &flips {
                let at = at % bytes.len();
                bytes[at] = *byte;
            }
            let list = wire::MemberList::decode(&bytes[..]).unwrap_or_default();
            let Ok(passed) = members(list.members, 1) else {
                return assert!(!flips.is_empty());
            };
            assert_eq!(passed.iter().filter(|it| it.id == 1).count(), 1);
            for member in passed {
                assert_tame(&(member.name + &member.peer_urls.concat()));
            }
        });
    }
}
