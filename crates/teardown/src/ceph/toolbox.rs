//! Runs `ceph` in Rook's toolbox pod, with no shell in between.

use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use noderepair_api::{Reason, Target};
use noderepair_fleet::Wait;
use serde::de::DeserializeOwned;

use super::Rook;
use super::daemons::{is_ready, node_of};
use super::exec::last_words;

/// Closing the connection does not end the program, so it gets time limits of its own.
const OPTIONS: [&str; 3] = [
    "--connect-timeout=10",
    "--rados-mon-op-timeout=15",
    "--format=json",
];
/// EAGAIN and EBUSY: how Ceph says no.
const REFUSALS: [i32; 2] = [11, 16];

pub(super) struct Toolbox<'a> {
    rook: &'a dyn Rook,
    namespace: String,
    pod: Pod,
}

/// How a command that ran has ended.
pub(super) enum Reply {
    Done(Vec<u8>),
    Refused(String),
}

impl<'a> Toolbox<'a> {
    pub async fn find(rook: &'a dyn Rook, namespace: &str, target: &Target) -> Result<Self, Wait> {
        let pods = rook.toolboxes(namespace).await;
        let pods = pods.map_err(Wait::api_unavailable)?;
        let Some(pod) = choose(&pods, target) else {
            let message = format!(
                "Ceph cannot be asked about {}: namespace {namespace} has no Ready pod labelled app=rook-ceph-tools. Deploy Rook's toolbox.",
                target.node_name
            );
            let wait = Wait::blocked(Reason::CephToolboxMissing, "Rook's toolbox", message);
            return Err(wait.back_off());
        };
        Ok(Self {
            rook,
            namespace: namespace.into(),
            pod: pod.clone(),
        })
    }

    /// Runs a command that Ceph may refuse, and returns its output.
    pub async fn ask(&self, command: &str, names: &[String]) -> Result<Reply, Wait> {
        let failed = |problem: String| self.unavailable(command, &problem);
        let arguments = arguments(command, names).map_err(failed)?;
        let output = self.rook.exec(&self.pod, arguments).await;
        let output = output.map_err(|error| failed(error.to_string()).caused_by(error))?;
        let words = last_words(&output.stderr);
        match output.code {
            0 => Ok(Reply::Done(output.stdout)),
            code if REFUSALS.contains(&code) => Ok(Reply::Refused(words)),
            code => Err(failed(format!("exit code {code}: {words}"))),
        }
    }

    /// Runs a command that must succeed.
    pub async fn run(&self, command: &str, names: &[String]) -> Result<Vec<u8>, Wait> {
        match self.ask(command, names).await? {
            Reply::Done(output) => Ok(output),
            Reply::Refused(words) => Err(self.unavailable(command, &words)),
        }
    }

    pub async fn read<T: DeserializeOwned>(&self, command: &str) -> Result<T, Wait> {
        self.parse(command, &self.run(command, &[]).await?)
    }

    pub fn parse<T: DeserializeOwned>(&self, command: &str, output: &[u8]) -> Result<T, Wait> {
        serde_json::from_slice(output).map_err(|error| {
            let error = last_words(error.to_string().as_bytes());
            let problem = format!("its output is not the expected JSON: {error}");
            self.unavailable(command, &problem)
        })
    }

    fn unavailable(&self, command: &str, problem: &str) -> Wait {
        let (namespace, pod) = (&self.namespace, self.pod.name_any());
        let message = format!("`ceph {command}` failed in pod {namespace}/{pod}: {problem}.");
        Wait::blocked(Reason::CephUnavailable, "Ceph", message).back_off()
    }
}

pub(super) fn choose<'a>(pods: &'a [Pod], target: &Target) -> Option<&'a Pod> {
    let ready = pods.iter().filter(|pod| is_ready(pod));
    ready.min_by_key(|pod| node_of(pod) == Some(&target.node_name))
}

/// `ceph` takes options anywhere on its command line, so a name must not look like one.
pub(super) fn arguments(command: &str, names: &[String]) -> Result<Vec<String>, String> {
    let is_allowed = |it: char| it.is_ascii_alphanumeric() || "-_.".contains(it);
    let is_plain = |name: &&String| {
        name.starts_with(|it: char| it.is_ascii_alphanumeric()) && name.chars().all(is_allowed)
    };
    if let Some(name) = names.iter().find(|name| !is_plain(name)) {
        return Err(format!("{name:?} is not a valid name"));
    }
    let words = itertools::chain!(["ceph"], OPTIONS, command.split(' '));
    Ok(words.map(Into::into).chain(names.iter().cloned()).collect())
}
