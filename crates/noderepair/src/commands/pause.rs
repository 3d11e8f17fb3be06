//! `noderepair pause` and `noderepair resume`.

use std::fmt;

use anyhow::{Result, ensure};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::ResourceExt;
use noderepair_api::conditions::moment;
use noderepair_runtime::{ApiError, Collection, PAUSE};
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
        Ok(maps(session).get(PAUSE).await?.map(Self::from))
    }

    pub async fn end(&self, session: &Session) -> Result<(), ApiError> {
        maps(session).delete(PAUSE, &self.uid, None).await
    }
}

impl From<ConfigMap> for Pause {
    fn from(map: ConfigMap) -> Self {
        let value = |key: &str| {
            map.data
                .as_ref()?
                .get(key)
                .filter(|it| !it.is_empty())
                .cloned()
        };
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
        write!(
            f,
            "Every repair is paused, since {} ({}).",
            self.since, self.reason
        )
    }
}

fn maps(session: &Session) -> Collection<ConfigMap> {
    Collection::within::<ConfigMap>(&session.client, &session.namespace)
}

pub async fn pause(session: &Session, options: Options) -> Result<Exit> {
    if !options.force {
        let (presence, namespace) = (Presence::read(session).await?, &session.namespace);
        let found = presence.describe(namespace);
        // An operator that is down finds the pause when it returns.
        let is_down = presence.within(namespace).is_some() && presence.running().is_none();
        ensure!(
            presence.runs_in(namespace) || is_down,
            "nothing was paused. {found} If one does read this namespace, add --force."
        );
        if is_down {
            remark(format_args!("warning: {found}"));
        }
    }
    let since = moment(chrono::Utc::now());
    let data = json!({"reason": options.reason.unwrap_or_default(), "since": since});
    let map = json!({"metadata": {"name": PAUSE}, "data": data});
    let (pause, changed) = match maps(session).create(PAUSE, &map).await {
        Ok(created) => (created.into(), true),
        Err(error) if error.is_conflict() => (Pause::read(session).await?.ok_or(error)?, false),
        Err(error) => return Err(error.into()),
    };
    let effect = if changed {
        "Each stops before its next side effect; a call already sent is not taken back."
    } else {
        "That pause was there already, and is left as it is."
    };
    session.output.result(
        &json!({"paused": true, "changed": changed, "pause": pause}),
        &[
            format!("{pause} {effect}"),
            format!("To go on: {}", session.command("resume")),
        ],
    )?;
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
                presence.runs_in(&session.namespace) || presence.running().is_none(),
                "nothing was resumed. {}",
                presence.describe(&session.namespace)
            );
            "There is no cluster-wide pause in this namespace."
        }
    };
    let result = json!({"paused": false, "changed": pause.is_some()});
    session.output.result(&result, &[text.into()])?;
    Ok(Exit::Good)
}
