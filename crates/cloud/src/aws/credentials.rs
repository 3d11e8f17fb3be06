//! Access keys: from the Secret, or else from AWS's standard chain, renewed before they expire.

use std::time::{Duration, SystemTime};

use aws_config::Region;
use aws_config::default_provider::credentials::DefaultCredentialsChain;
use aws_config::provider_config::ProviderConfig;
use aws_credential_types::Credentials;
use aws_credential_types::provider::ProvideCredentials;
use aws_credential_types::provider::error::CredentialsError;
use aws_smithy_runtime_api::client::http::{
    HttpConnector, HttpConnectorFuture, SharedHttpConnector, http_client_fn,
};
use aws_smithy_runtime_api::client::orchestrator::{HttpRequest, HttpResponse};
use aws_smithy_runtime_api::client::result::ConnectorError;
use reqwest::{RequestBuilder, Url};
use secrecy::ExposeSecret;
use tokio::sync::{Mutex, OnceCell};
use url::Position;

use super::error::error;
use crate::error::root_cause;
use crate::http::{Http, Operation, Trust};
use crate::{ErrorKind, Result, SecretData, secret};

const KEY_ID: &str = "AWS_ACCESS_KEY_ID";
const SECRET_KEY: &str = "AWS_SECRET_ACCESS_KEY";
const SESSION_TOKEN: &str = "AWS_SESSION_TOKEN";
const RENEW_AHEAD: Duration = Duration::from_secs(300);
const CHAIN_TIMEOUT: Duration = Duration::from_secs(15);

/// The Secret's access keys, if it has any part of them.
pub(super) fn static_keys(data: &SecretData) -> Result<Option<Credentials>> {
    let parts = [KEY_ID, SECRET_KEY, SESSION_TOKEN];
    if !parts.iter().any(|key| data.contains_key(*key)) {
        return Ok(None);
    }
    let read = |key| secret::token(data, key).map(|value| value.expose_secret().to_owned());
    let session = secret::given(data, SESSION_TOKEN);
    let session = session.map(|_| read(SESSION_TOKEN)).transpose()?;
    let keys = Credentials::new(read(KEY_ID)?, read(SECRET_KEY)?, session, None, "Secret");
    Ok(Some(keys))
}

pub(super) struct Source {
    fixed: Option<Credentials>,
    region: Region,
    chain: OnceCell<DefaultCredentialsChain>,
    /// Held during a renewal, so that concurrent calls share one.
    cached: Mutex<Option<Credentials>>,
}

impl Source {
    pub fn new(fixed: Option<Credentials>, region: &str) -> Self {
        Self {
            fixed,
            region: Region::new(region.to_owned()),
            chain: OnceCell::new(),
            cached: Mutex::default(),
        }
    }

    pub async fn get(&self) -> Result<Credentials> {
        if let Some(keys) = &self.fixed {
            return Ok(keys.clone());
        }
        let mut cached = self.cached.lock().await;
        if let Some(keys) = lasting(cached.as_ref(), RENEW_AHEAD) {
            return Ok(keys);
        }
        match self.ask_chain().await {
            Ok(keys) => Ok(cached.insert(keys).clone()),
            Err(error) => lasting(cached.as_ref(), Duration::ZERO).ok_or(error),
        }
    }

    /// Makes the next call ask the chain again, as AWS has refused what it gave.
    pub async fn forget(&self) {
        *self.cached.lock().await = None;
    }

    async fn ask_chain(&self) -> Result<Credentials> {
        let build = || {
            let client = http_client_fn(|_, _| SharedHttpConnector::new(Transport));
            DefaultCredentialsChain::builder()
                .configure(ProviderConfig::without_region().with_http_client(client))
                .region(self.region.clone())
                .build()
        };
        let ask = async {
            let chain = self.chain.get_or_init(build).await;
            chain.provide_credentials().await
        };
        let cause = match tokio::time::timeout(CHAIN_TIMEOUT, Box::pin(ask)).await {
            Ok(Ok(keys)) => return Ok(keys),
            Ok(Err(CredentialsError::CredentialsNotLoaded(_))) => {
                "the pod has none; set up IRSA or Pod Identity, or name access keys in secretRef"
                    .into()
            }
            Ok(Err(failure)) => root_cause(&failure),
            Err(_) => format!("their source gave no answer within {CHAIN_TIMEOUT:?}"),
        };
        let cause = format!("cannot get credentials: {cause}");
        Err(error(ErrorKind::Credentials, &cause))
    }
}

fn lasting(keys: Option<&Credentials>, margin: Duration) -> Option<Credentials> {
    let needed_until = SystemTime::now() + margin;
    keys.filter(|keys| keys.expiry().is_none_or(|expiry| expiry > needed_until))
        .cloned()
}

/// Carries the chain's requests over our own client, which spares a second HTTP and TLS stack.
#[derive(Debug)]
struct Transport;

impl HttpConnector for Transport {
    fn call(&self, request: HttpRequest) -> HttpConnectorFuture {
        HttpConnectorFuture::new(async { exchange(request).await.map_err(ConnectorError::io) })
    }
}

async fn exchange(
    request: HttpRequest,
) -> std::result::Result<HttpResponse, Box<dyn std::error::Error + Send + Sync>> {
    let url = Url::parse(request.uri())?;
    let operation = Operation::new("credential request", &[]);
    let prepare = |builder: RequestBuilder| {
        let builder = builder.body(request.body().bytes().unwrap_or_default().to_vec());
        let add = |builder: RequestBuilder, (name, value)| builder.header(name, value);
        request.headers().iter().fold(builder, add)
    };
    let path = url[Position::BeforePath..].trim_start_matches('/');
    let http = Http::new(url[..Position::BeforePath].parse()?, Trust::System);
    let method = request.method().parse()?;
    let reply = http.send(&operation, method, path, None, prepare).await?;
    let mut response = HttpResponse::new(reply.status.as_u16().try_into()?, reply.body.into());
    for (name, value) in &reply.headers {
        let (name, value) = (name.to_string(), value.to_str()?.to_owned());
        response.headers_mut().try_append(name, value)?;
    }
    Ok(response)
}
