//! `noderepair pause` and `noderepair resume`.

use std::fmt;

use anyhow::{Result, ensure};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::ResourceExt;
use noderepair_api::conditions::moment;
use noderepair_runtime::{ApiError, PAUSE};
use serde::Serialize;
use serde_json::json;

use super::Session;
use super::output::{Exit, remark};
use super::presence::Presence;

#[derive(clap::Args)]
pub struct Options {
    /// Why, for whoever finds the cluster paused.
    #[arg(long)]
    reason: Option<String>,
    /// Pause although no operator is evident in the namespace, as before an install.
    #[arg(long)]
    force: bool,
}

#[derive(Serialize)]
pub struct Pause {
    reason: String,
    since: String,
    #[serde(skip)]
    uid: String,
}

impl Pause {
    pub async fn read(session: &Session) -> Result<Option<Self>, ApiError> {
        Ok(session.own::<ConfigMap>().get(PAUSE).await?.map(Self::from))
    }

    pub async fn end(&self, session: &Session) -> Result<(), ApiError> {
        let maps = session.own::<ConfigMap>();
        maps.delete(PAUSE, &self.uid, None).await
    }
}

impl From<ConfigMap> for Pause {
    fn from(map: ConfigMap) -> Self {
        let data = map.data.clone().unwrap_or_default();
        let value = |key: &str| data.get(key).filter(|it| !it.is_empty()).cloned();
        let created = || map.creation_timestamp().map(|time| time.0.to_string());
        Self {
            reason: value("reason").unwrap_or_else(|| "no reason given".into()),
            since: value("since").or_else(created).unwrap_or_default(),
            uid: map.uid().unwrap_or_default(),
        }
    }
}

impl fmt::Display for Pause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { since, reason, .. } = self;
        write!(f, "Every repair is paused, since {since} ({reason}).")
    }
}

pub async fn pause(session: &Session, options: Options) -> Result<Exit> {
    if !options.force {
        let presence = Presence::read(session).await?;
        let found = presence.describe();
        // An operator that is down finds the pause when it returns.
        let is_down = presence.here().is_some() && presence.running().is_none();
        ensure!(
            presence.runs_here() || is_down,
            "nothing was paused. {found} If one does read this namespace, add --force."
        );
        if is_down {
            remark(format_args!("warning: {found}"));
        }
    }
    let since = moment(chrono::Utc::now());
    let data = json!({"reason": options.reason.unwrap_or_default(), "since": since});
    let map = json!({"metadata": {"name": PAUSE}, "data": data});
    let (pause, changed) = match session.own::<ConfigMap>().create(PAUSE, &map).await {
        Ok(created) => (created.into(), true),
        Err(error) if error.is_conflict() => (Pause::read(session).await?.ok_or(error)?, false),
        Err(error) => return Err(error.into()),
    };
    let effect = if changed {
        "Each stops before its next side effect; a call already sent is not taken back."
    } else {
        "That pause was there already, and is left as it is."
    };
    let result = json!({"paused": true, "changed": changed, "pause": pause});
    let resume = format!("To go on: {}", session.command("resume"));
    let lines = [format!("{pause} {effect}"), resume];
    session.output.result(&result, &lines)?;
    Ok(Exit::Good)
}

pub async fn resume(session: &Session) -> Result<Exit> {
    let pause = Pause::read(session).await?;
    let text = match &pause {
        Some(pause) => {
            pause.end(session).await?;
            "Resumed. Health timers start again; a set with spec.paused stays paused."
        }
        None => {
            let presence = Presence::read(session).await?;
            ensure!(
                presence.runs_here() || presence.running().is_none(),
                "nothing was resumed. {}",
                presence.describe()
            );
            "There is no cluster-wide pause in this namespace."
        }
    };
    let result = json!({"paused": false, "changed": pause.is_some()});
    session.output.result(&result, &[text.into()])?;
    Ok(Exit::Good)
}
