//! etcd's members, their health, and whether one of them can be spared. Knows nothing of repairs.
//!
//! [`Client::member_health`] lists the members and asks each how it is. The [`MemberList`] that it
//! returns answers, with no further I/O, which member belongs to a node and whether the rest would
//! keep a majority without it. [`Client::remove`] and [`Client::move_leader`] then make the change.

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
