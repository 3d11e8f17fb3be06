//! One mutual-TLS connection to one member, with every call bounded in time and size.

use std::time::Duration;

use http::uri::PathAndQuery;
use prost::Message;
use tonic::client::Grpc;
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint, Identity};
use tonic_prost::ProstCodec;
use url::Url;

use crate::{Why, vetting, wire};

const PROBE_TIMEOUT: Duration = Duration::from_secs(3);
/// For calls that wait on consensus, and so perhaps on an election.
const CONSENSUS_TIMEOUT: Duration = Duration::from_secs(5);
const LARGEST_RESPONSE: usize = 256 * 1024;

/// PEM files. Not `Debug`, since it holds a key.
#[derive(Clone)]
pub struct Tls {
    pub ca: Vec<u8>,
    pub certificate: Vec<u8>,
    pub key: Vec<u8>,
}

impl Tls {
    /// Connects to nothing.
    pub(crate) fn endpoint(&self, url: &str) -> Result<Endpoint, Why> {
        let parsed = Url::parse(url).ok().filter(|url| url.scheme() == "https");
        let host = parsed
            .as_ref()
            .and_then(Url::host_str)
            .ok_or_else(|| format!("{url:?} is not of the form https://host:port"))?;
        let config = ClientTlsConfig::new()
            // A certificate names an IPv6 address without the URL's brackets.
            .domain_name(host.trim_matches(['[', ']']))
            .ca_certificate(Certificate::from_pem(&self.ca))
            .identity(Identity::from_pem(&self.certificate, &self.key));
        Endpoint::from_shared(url.to_owned())
            .map_err(|error| Why::of(error).context(format!("{url:?}")))?
            .tls_config(config)
            .map_err(|error| Why::of(error).context("the certificates or the key are unusable"))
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
    pub async fn open(tls: &Tls, url: &str) -> Result<Self, Why> {
        let endpoint = tls.endpoint(url)?;
        within(PROBE_TIMEOUT, async {
            let channel = endpoint.connect().await.map_err(Why::of)?;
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
    pub async fn list(&self) -> Result<Listing, Why> {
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
    pub async fn change(&self, method: &'static str, id: u64) -> Result<(), Why> {
        let change = call::<_, wire::Empty>(&self.channel, method, wire::MemberId { id });
        within(CONSENSUS_TIMEOUT, change).await.map(drop)
    }
}

async fn call<Q: Message + 'static, A: Message + Default + 'static>(
    channel: &Channel,
    method: &'static str,
    request: Q,
) -> Result<A, Why> {
    let mut grpc = Grpc::new(channel.clone()).max_decoding_message_size(LARGEST_RESPONSE);
    grpc.ready().await.map_err(Why::of)?;
    let path = PathAndQuery::from_static(method);
    let response = grpc.unary(tonic::Request::new(request), path, ProstCodec::default());
    Ok(response.await.map_err(Why::of)?.into_inner())
}

async fn within<T>(limit: Duration, work: impl Future<Output = Result<T, Why>>) -> Result<T, Why> {
    tokio::time::timeout(limit, work)
        .await
        .unwrap_or_else(|_| Err(format!("no answer within {} s", limit.as_secs()).into()))
}
