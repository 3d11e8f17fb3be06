//! etcd's members, their health, and whether one of them can be spared.

mod client;
mod connection;
mod error;
mod matching;
mod member_list;
mod quorum;
mod vetting;
mod wire;

pub use client::Client;
pub use connection::Tls;
pub use error::{Error, Why};
pub use matching::Match;
pub use member_list::{Health, Member, MemberList};
pub use quorum::Disruption;
