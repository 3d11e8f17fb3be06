//! etcd's members, their health, and whether one of them can be spared.

mod client;
mod connection;
mod error;
mod matching;
mod quorum;
mod roster;
mod vetting;
mod wire;

pub use client::Client;
pub use connection::Tls;
pub use error::{Error, Why};
pub use matching::Match;
pub use quorum::Disruption;
pub use roster::{Health, Member, Roster};
