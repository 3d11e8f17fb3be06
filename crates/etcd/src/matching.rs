//! Which member runs on a host.

use std::net::IpAddr;

use itertools::Itertools;
use url::Url;

use crate::{Member, MemberList};

#[derive(Clone, Debug, PartialEq)]
pub enum Match {
    None,
    One(u64),
    /// Why no member can be chosen.
    Ambiguous(String),
}

impl MemberList {
    /// Finds a host's member by its name (`{node}`, or k3s's `{node}-{8 hex}`) and by the hosts of
    /// its peer URLs. Two candidates are ambiguous. Where one's name and address disagree:
    ///
    /// - The exact name wins over an unknown address, since a host may peer on a network that is
    ///   not listed. So ask while the name is still this host's, and keep the ID.
    /// - A k3s name with an unknown address is ambiguous: it may be another host's whole name.
    /// - The address wins over another name if the two differ only in their domain, or if the member
    ///   is not healthy, since kubeadm lets the name be overridden. A healthy member of another name
    ///   is ambiguous: it may be a successor that was given the same address.
    pub fn matching(&self, node_name: &str, addresses: &[String]) -> Match {
        let ips: Vec<IpAddr> = addresses.iter().filter_map(|it| parse_ip(it)).collect();
        let is_this_host = |host: String| match parse_ip(&host) {
            Some(ip) => ips.contains(&ip),
            None => (addresses.iter().map(String::as_str))
                .chain([node_name])
                .any(|name| name.eq_ignore_ascii_case(&host)),
        };
        let same_name =
            |member: &Member| !node_name.is_empty() && member.name.eq_ignore_ascii_case(node_name);
        let named = |member: &Member| same_name(member) || is_k3s_name(&member.name, node_name);
        let located = |member: &Member| peer_hosts(member).any(is_this_host);
        let describe =
            |member: &Member| format!("{} at {}", member.label(), member.peer_urls.join(", "));

        let candidates: Vec<&Member> = (self.members.iter())
            .filter(|member| named(member) || located(member))
            .collect();
        let member = match candidates[..] {
            [] => return Match::None,
            [member] => member,
            _ => {
                return Match::Ambiguous(format!(
                    "{} etcd members have the name or an address of {node_name}: {}",
                    candidates.len(),
                    candidates.into_iter().map(describe).join(" and ")
                ));
            }
        };
        let elsewhere = !located(member)
            && !ips.is_empty()
            && peer_hosts(member).any(|host| parse_ip(&host).is_some());
        if elsewhere && !same_name(member) {
            return Match::Ambiguous(format!(
                "etcd member {} is named after {node_name}, but peers on none of its addresses ({})",
                describe(member),
                addresses.join(", ")
            ));
        }
        let renamed = !named(member)
            && !without_domain(&member.name).eq_ignore_ascii_case(without_domain(node_name));
        if renamed && member.is_healthy() {
            return Match::Ambiguous(format!(
                "etcd member {} has an address of {node_name}, but is healthy under another name, so it may be another machine",
                describe(member)
            ));
        }
        Match::One(member.id)
    }
}

fn is_k3s_name(name: &str, node_name: &str) -> bool {
    name.rsplit_once('-').is_some_and(|(stem, suffix)| {
        stem.eq_ignore_ascii_case(node_name)
            && suffix.len() == 8
            && suffix.bytes().all(|byte| byte.is_ascii_hexdigit())
    })
}

fn without_domain(name: &str) -> &str {
    match name.split_once('.') {
        Some((host, _)) if parse_ip(name).is_none() => host,
        _ => name,
    }
}

fn peer_hosts(member: &Member) -> impl Iterator<Item = String> {
    (member.peer_urls.iter()).filter_map(|url| Some(Url::parse(url).ok()?.host_str()?.to_owned()))
}

fn parse_ip(host: &str) -> Option<IpAddr> {
    let ip: IpAddr = host.trim_matches(['[', ']']).parse().ok()?;
    Some(ip.to_canonical())
}
