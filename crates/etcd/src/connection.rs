//! One mutual-TLS connection to one member, with every call bounded in time and size.

use std::time::Duration;

use http::uri::PathAndQuery;
use prost::Message;
use tonic::client::Grpc;
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint, Identity};
use tonic_prost::ProstCodec;
use url::Url;

use crate::vetting::{self, one_line};
use crate::wire;

const PROBE_TIMEOUT: Duration = Duration::from_secs(3);
/// For calls that wait on consensus, and so perhaps on an election.
const CONSENSUS_TIMEOUT: Duration = Duration::from_secs(5);
const LARGEST_RESPONSE: usize = 256 * 1024;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Error {
    /// The credentials or an endpoint are unusable, and trying again will not help.
    #[error("{0}")]
    Config(String),
    /// etcd did not answer, or refused. A change may have been made all the same.
    #[error("{0}")]
    Unavailable(String),
}

/// PEM files. Not `Debug`, since it holds a key.
#[derive(Clone)]
pub struct Tls {
    pub ca: Vec<u8>,
    pub certificate: Vec<u8>,
    pub key: Vec<u8>,
}

impl Tls {
    /// Connects to nothing.
    pub(crate) fn endpoint(&self, url: &str) -> Result<Endpoint, Error> {
        let parsed = Url::parse(url).ok().filter(|url| url.scheme() == "https");
        let host = parsed.as_ref().and_then(Url::host_str).ok_or_else(|| {
            Error::Config(format!("{url:?} is not of the form https://host:port"))
        })?;
        let config = ClientTlsConfig::new()
            // A certificate names an IPv6 address without the URL's brackets.
            .domain_name(host.trim_matches(['[', ']']))
            .ca_certificate(Certificate::from_pem(&self.ca))
            .identity(Identity::from_pem(&self.certificate, &self.key));
        Endpoint::from_shared(url.to_owned())
            .map_err(|error| Error::Config(format!("{url:?}: {}", root_cause(&error))))?
            .tls_config(config)
            .map_err(|error| {
                Error::Config(format!(
                    "the certificates or the key are unusable: {}",
                    root_cause(&error)
                ))
            })
    }
}

/// A member that has just told who it is.
#[derive(Clone)]
pub struct Connection {
    pub url: String,
    pub status: wire::Status,
    channel: Channel,
}

/// The membership and alarms, as of a moment at which the cluster had quorum.
pub struct Listing {
    pub members: Vec<wire::Member>,
    pub alarms: Vec<wire::Alarm>,
}

impl Connection {
    pub async fn open(tls: &Tls, url: &str) -> Result<Self, String> {
        let endpoint = tls.endpoint(url).map_err(|error| error.to_string())?;
        within(PROBE_TIMEOUT, async {
            let channel = endpoint.connect().await.map_err(|it| root_cause(&it))?;
            Ok(Self {
                url: url.into(),
                status: vetting::status(call(&channel, wire::STATUS, wire::Empty {}).await?)?,
                channel,
            })
        })
        .await
    }

    pub fn is(&self, cluster_id: u64, member_id: u64) -> bool {
        self.status.header.cluster_id == cluster_id && self.status.header.member_id == member_id
    }

    /// etcd 3.4 ignores `linearizable`. But every version puts a request for the alarms through the
    /// log, so an answer proves a quorum, and that this member has applied every earlier change.
    pub async fn list(&self) -> Result<Listing, String> {
        within(CONSENSUS_TIMEOUT, async {
            let alarms: wire::AlarmList = call(&self.channel, wire::ALARM, wire::Empty {}).await?;
            let request = wire::MemberListRequest { linearizable: true };
            let list: wire::MemberList = call(&self.channel, wire::MEMBER_LIST, request).await?;
            if list.header != self.status.header {
                return Err("another member has taken its place".into());
            }
            Ok(Listing {
                members: vetting::members(list.members, list.header.member_id)?,
                alarms: alarms.alarms,
            })
        })
        .await
    }

    /// Calls MemberRemove or MoveLeader.
    pub async fn change(&self, method: &'static str, id: u64) -> Result<(), String> {
        let change = call::<_, wire::Empty>(&self.channel, method, wire::MemberId { id });
        within(CONSENSUS_TIMEOUT, change).await.map(drop)
    }
}

async fn call<Q: Message + 'static, A: Message + Default + 'static>(
    channel: &Channel,
    method: &'static str,
    request: Q,
) -> Result<A, String> {
    let mut grpc = Grpc::new(channel.clone()).max_decoding_message_size(LARGEST_RESPONSE);
    grpc.ready().await.map_err(|error| root_cause(&error))?;
    let path = PathAndQuery::from_static(method);
    match grpc
        .unary(tonic::Request::new(request), path, ProstCodec::default())
        .await
    {
        Ok(response) => Ok(response.into_inner()),
        Err(status) => Err(match std::error::Error::source(&status) {
            Some(source) => root_cause(source),
            None => one_line(status.message()),
        }),
    }
}

async fn within<T>(
    limit: Duration,
    work: impl Future<Output = Result<T, String>>,
) -> Result<T, String> {
    tokio::time::timeout(limit, work)
        .await
        .unwrap_or_else(|_| Err(format!("no answer within {} s", limit.as_secs())))
}

/// tonic's own layers say only "transport error".
fn root_cause(mut error: &dyn std::error::Error) -> String {
    while let Some(source) = error.source() {
        error = source;
    }
    one_line(&error.to_string())
}
