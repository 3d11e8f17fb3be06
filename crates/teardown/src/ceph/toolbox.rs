//! Runs `ceph` in Rook's toolbox pod, with no shell in between.

use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Status;
use kube::api::AttachParams;
use kube::{Api, Client, ResourceExt};
use noderepair_api::{Reason, Target, printable};
use noderepair_fleet::Wait;
use noderepair_runtime::ApiError;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncReadExt};

use super::Rook;
use super::daemons::{is_ready, node_of};

const TIMEOUT: Duration = Duration::from_secs(20);
/// Closing the connection does not end the program, so it gets time limits of its own.
const OPTIONS: [&str; 3] = [
    "--connect-timeout=10",
    "--rados-mon-op-timeout=15",
    "--format=json",
];
/// Enough for ten thousand OSDs.
const MAX_OUTPUT: u64 = 16 << 20;
const MAX_QUOTE: usize = 300;
/// EAGAIN and EBUSY: how Ceph says no.
const REFUSALS: [i32; 2] = [11, 16];

pub(super) struct Toolbox<'a> {
    rook: &'a dyn Rook,
    namespace: String,
    pod: Pod,
}

/// How a command that ran has ended.
pub(super) enum Reply<T> {
    Done(T),
    Refused(String),
}

pub struct Output {
    pub code: i32,
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
}

impl<'a> Toolbox<'a> {
    pub async fn find(rook: &'a dyn Rook, namespace: &str, target: &Target) -> Result<Self, Wait> {
        let pods = rook
            .toolboxes(namespace)
            .await
            .map_err(Wait::api_unavailable)?;
        let Some(pod) = choose(&pods, target) else {
            let message = format!(
                "Ceph cannot be asked about {}: namespace {namespace} has no Ready pod labelled app=rook-ceph-tools. Deploy Rook's toolbox.",
                target.node_name
            );
            return Err(
                Wait::blocked(Reason::CephToolboxMissing, "Rook's toolbox", message).back_off(),
            );
        };
        Ok(Self {
            rook,
            namespace: namespace.into(),
            pod: pod.clone(),
        })
    }

    /// Runs a command that Ceph may refuse, and returns its output.
    pub async fn ask(&self, command: &str, names: &[String]) -> Result<Reply<Vec<u8>>, Wait> {
        let failed = |problem: String| self.unavailable(command, &problem);
        let arguments = arguments(command, names).map_err(failed)?;
        let output = self.rook.exec(&self.pod, arguments).await.map_err(failed)?;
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
            self.unavailable(
                command,
                &format!("its output is not the expected JSON: {error}"),
            )
        })
    }

    fn unavailable(&self, command: &str, problem: &str) -> Wait {
        let message = format!(
            "`ceph {command}` failed in pod {}/{}: {problem}.",
            self.namespace,
            self.pod.name_any()
        );
        Wait::blocked(Reason::CephUnavailable, "Ceph", message).back_off()
    }
}

pub(super) async fn exec(
    client: &Client,
    pod: &Pod,
    arguments: Vec<String>,
) -> Result<Output, String> {
    let containers = || pod.spec.iter().flat_map(|spec| &spec.containers);
    let container = containers()
        .find(|it| it.name == "rook-ceph-tools")
        .or(containers().next());
    let params = AttachParams {
        container: container.map(|it| it.name.clone()),
        ..AttachParams::default()
    };
    let pods = Api::<Pod>::namespaced(client.clone(), &pod.namespace().unwrap_or_default());
    let run = async {
        let process = pods.exec(&pod.name_any(), arguments, &params).await;
        let mut process = process.map_err(|error| ApiError::from(error).to_string())?;
        let (stdout, stderr) =
            tokio::try_join!(read_all(process.stdout()), read_all(process.stderr()))?;
        let status = match process.take_status() {
            Some(status) => status.await,
            None => None,
        };
        let code = exit_code(status.ok_or("the connection closed before the command ended")?)?;
        Ok(Output {
            code,
            stdout,
            stderr,
        })
    };
    tokio::time::timeout(TIMEOUT, run)
        .await
        .unwrap_or_else(|_| Err(format!("no answer within {} s", TIMEOUT.as_secs())))
}

pub(super) fn choose<'a>(pods: &'a [Pod], target: &Target) -> Option<&'a Pod> {
    let ready = pods.iter().filter(|pod| is_ready(pod));
    ready.min_by_key(|pod| node_of(pod) == Some(&target.node_name))
}

/// `ceph` takes options anywhere on its command line, so a name must not look like one.
pub(super) fn arguments(command: &str, names: &[String]) -> Result<Vec<String>, String> {
    let is_plain = |name: &&String| {
        name.starts_with(|it: char| it.is_ascii_alphanumeric())
            && name
                .chars()
                .all(|it| it.is_ascii_alphanumeric() || "-_.".contains(it))
    };
    if let Some(name) = names.iter().find(|name| !is_plain(name)) {
        return Err(format!("{name:?} is not a valid name"));
    }
    let words = ["ceph"]
        .into_iter()
        .chain(OPTIONS)
        .chain(command.split(' '));
    Ok(words.map(Into::into).chain(names.iter().cloned()).collect())
}

async fn read_all(stream: Option<impl AsyncRead + Unpin>) -> Result<Vec<u8>, String> {
    let mut bytes = Vec::new();
    if let Some(stream) = stream {
        let read = stream.take(MAX_OUTPUT + 1).read_to_end(&mut bytes).await;
        if read.map_err(|error| error.to_string())? as u64 > MAX_OUTPUT {
            return Err(format!("its output exceeds {} MiB", MAX_OUTPUT >> 20));
        }
    }
    Ok(bytes)
}

fn exit_code(status: Status) -> Result<i32, String> {
    if status.status.as_deref() == Some("Success") {
        return Ok(0);
    }
    let mut causes = status
        .details
        .into_iter()
        .flat_map(|it| it.causes)
        .flatten();
    let cause = causes.find(|it| it.reason.as_deref() == Some("ExitCode"));
    let code = cause.and_then(|it| it.message?.parse().ok());
    code.filter(|code| *code != 0)
        .ok_or_else(|| last_words(status.message.unwrap_or_default().as_bytes()))
}

/// Ceph's verdict comes last, after any warnings.
pub(super) fn last_words(text: &[u8]) -> String {
    let text = String::from_utf8_lossy(text);
    let line = text
        .lines()
        .rfind(|line| !line.trim().is_empty())
        .unwrap_or("no message");
    let line = line.trim().trim_end_matches('.');
    printable(line).chars().take(MAX_QUOTE).collect()
}
