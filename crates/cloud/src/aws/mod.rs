//! AWS: EC2 for power, and Auto Scaling for replacement.

mod auto_healing;
mod client;
mod credentials;
mod error;
mod events;
mod group;
mod id;
mod named;
mod wire;

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use aws_credential_types::Credentials;
use base64::prelude::{BASE64_STANDARD, Engine};
use noderepair_api::ProviderSpec;
use parking_lot::Mutex;
use reqwest::Url;

use self::client::Service;
use self::credentials::Source;
use self::error::error;
use self::id::parse_provider_id;
use self::wire::{Console, Protection, Reservations};
use crate::driver::{Connect, Driver, unknown_provider};
use crate::http::found;
use crate::{
    Capabilities, Error, ErrorKind, Lifecycle, Machine, PowerAction, PowerRecord, Provider, Result,
    ScheduledEvent, SecretData, secret,
};

pub(crate) const DRIVER: Driver = Driver {
    name: "aws",
    secret_keys: SECRET_KEYS,
    capabilities: |_| Capabilities {
        detaches: true,
        suspends_auto_healing: true,
        schedules_events: true,
        ..Capabilities::default()
    },
    open: |secret, _| open(secret),
};

const SECRET_KEYS: &str = "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or endpoint, or all three";
const ENDPOINT: &str = "endpoint";
const NOT_FOUND: &str = "InvalidInstanceID.NotFound";

/// What a Secret says, and the regions in which it has been used.
struct Account {
    keys: Option<Credentials>,
    endpoint: Option<Url>,
    regions: Mutex<BTreeMap<String, Arc<Aws>>>,
}

struct Aws {
    region: String,
    ec2: Service,
    scaling: Service,
}

fn open(secret: &SecretData) -> Result<Arc<dyn Connect>> {
    let keys = credentials::static_keys(secret)?;
    // A misspelt key must not quietly bring the pod's own identity into play.
    if let Some(stray) = secret.keys().find(|key| keys.is_none() && *key != ENDPOINT) {
        let message = format!("key \"{stray}\" is not one that is read; use {SECRET_KEYS}");
        return Err(Error::credentials(message));
    }
    let endpoint = secret::given(secret, ENDPOINT)
        .map(|_| secret::endpoint(secret, ENDPOINT, "https://aws.example.com"))
        .transpose()?;
    Ok(Arc::new(Account {
        keys,
        endpoint,
        regions: Mutex::default(),
    }))
}

impl Connect for Account {
    fn provider(self: Arc<Self>, spec: &ProviderSpec) -> Result<Arc<dyn Provider>> {
        let spec = spec.aws.as_ref().ok_or_else(unknown_provider)?;
        if let Some(secret) = &spec.secret_ref
            && self.keys.is_none()
            && self.endpoint.is_none()
        {
            let message = format!("Secret {} is empty; give it {SECRET_KEYS}", secret.name);
            return Err(Error::credentials(message));
        }
        let mut regions = self.regions.lock();
        if let Some(known) = regions.get(&spec.region) {
            return Ok(known.clone());
        }
        let (region, endpoint) = (&spec.region, self.endpoint.as_ref());
        let source = Arc::new(Source::new(self.keys.clone(), region));
        let aws = Arc::new(Aws {
            ec2: Service::new("ec2", "2016-11-15", region, endpoint, source.clone())?,
            scaling: Service::new("autoscaling", "2011-01-01", region, endpoint, source)?,
            region: region.clone(),
        });
        regions.insert(region.clone(), aws.clone());
        Ok(aws)
    }
}

#[async_trait]
impl Provider for Aws {
    async fn check(&self) -> Result<()> {
        let (page, region) = ([("MaxResults", "5")], &self.region);
        self.ec2.send("DescribeInstances", region, &page).await?;
        let (action, page) = ("DescribeAutoScalingInstances", [("MaxRecords", "1")]);
        self.scaling.send(action, region, &page).await
    }

    async fn describe(&self, provider_id: &str) -> Result<Option<Machine>> {
        let id = self.instance_id(provider_id)?;
        let params = [("InstanceId.1", id)];
        let answer = self.ec2.call("DescribeInstances", id, &params).await;
        match found(answer, NOT_FOUND)?.and_then(|it: Reservations| it.into_instances().next()) {
            Some(other) if other.instance_id != id => {
                let cause = format!("asked for instance {id}, and was told of another");
                Err(error(ErrorKind::Unknown, &cause))
            }
            instance => Ok(instance.and_then(|it| it.into_machine(|text| self.ec2.scrub(text)))),
        }
    }

    async fn named(&self, node_name: &str) -> Result<Vec<Machine>> {
        self.instances_named(node_name).await
    }

    async fn power(&self, provider_id: &str, action: PowerAction) -> Result<()> {
        let id = self.instance_id(provider_id)?;
        let mut params = vec![("InstanceId.1", id)];
        let action = match action {
            // EC2 has no reset. It makes a reboot a hard one when the system does not heed it.
            PowerAction::Reboot | PowerAction::Reset => "RebootInstances",
            PowerAction::On => "StartInstances",
            PowerAction::Off => {
                params.extend([("Force", "true"), ("SkipOsShutdown", "true")]);
                "StopInstances"
            }
        };
        self.ec2.send(action, id, &params).await
    }

    async fn power_history(&self, provider_id: &str) -> Result<Option<Vec<PowerRecord>>> {
        self.instance_id(provider_id).map(|_| None)
    }

    async fn limitations(&self, provider_id: &str) -> Result<Vec<String>> {
        let (id, mut clauses) = (self.instance_id(provider_id)?, Vec::new());
        for (attribute, clause) in [
            ("disableApiStop", "it has stop protection"),
            ("disableApiTermination", "it has termination protection"),
        ] {
            let params = [("InstanceId", id), ("Attribute", attribute)];
            match self
                .ec2
                .call::<Protection>("DescribeInstanceAttribute", id, &params)
                .await
            {
                Ok(protection) => clauses.extend(protection.is_on().then(|| clause.to_owned())),
                // No repair needs this permission, so a role may well lack it.
                Err(failure) if failure.is("UnauthorizedOperation") || failure.is(NOT_FOUND) => {
                    break;
                }
                Err(failure) => return Err(failure.into()),
            }
        }
        Ok(clauses)
    }

    async fn console_log(&self, provider_id: &str) -> Result<Option<String>> {
        let id = self.instance_id(provider_id)?;
        let params = [("InstanceId", id), ("Latest", "true")];
        let read = |params| self.ec2.call::<Console>("GetConsoleOutput", id, params);
        let console = match read(&params).await {
            // Only a Nitro instance has more than the output of its last boot.
            Err(failure) if failure.error.kind == ErrorKind::Rejected => read(&params[..1]).await?,
            console => console?,
        };
        let output = BASE64_STANDARD.decode(console.output.split_whitespace().collect::<String>());
        let output =
            output.map_err(|_| error(ErrorKind::Unknown, "the console output is not base64"))?;
        Ok(Some(String::from_utf8_lossy(&output).into()))
    }

    async fn suspend_auto_healing(&self, provider_id: &str, on: bool) -> Result<()> {
        self.set_auto_healing_suspended(self.instance_id(provider_id)?, on)
            .await
    }

    async fn scheduled_events(&self) -> Result<Vec<ScheduledEvent>> {
        self.instance_events().await
    }

    fn lifecycle(&self) -> Lifecycle<'_> {
        Lifecycle::Group(self)
    }
}

impl Aws {
    fn instance_id<'a>(&self, provider_id: &'a str) -> Result<&'a str> {
        let foreign = |problem: &str| Error::foreign_id(provider_id, problem);
        let (zone, id) = parse_provider_id(provider_id).ok_or_else(|| {
            foreign("is not an EC2 instance's, which has the form aws:///<zone>/i-<hex digits>")
        })?;
        // Another region's instance would be "not found" here, and so look deleted.
        if !zone.is_empty() && !zone.starts_with(&self.region) {
            return Err(foreign(&format!("is not in region {}", self.region)));
        }
        Ok(id)
    }
}
